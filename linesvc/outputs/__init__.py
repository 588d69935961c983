"""Outputs to PLCs, robots and other programs: one module per protocol.

`line_state`, `handshake`, `register_map` and `plc_client` are independent of any protocol.
"""
