"""Simulated conveyor, tiles and PLC for the demo, the tests and the benchmarks."""
