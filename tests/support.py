"""Utilities shared by the test packages."""

import time

POLL_INTERVAL_S = 0.01


def wait_until(predicate, timeout_s=120):
    """Poll `predicate` and return its first truthy value. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_s:g} s"
        time.sleep(POLL_INTERVAL_S)
    return value
