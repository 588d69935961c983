"""The running line: part tracking, scheduling, process supervision and the shared frame pool."""
