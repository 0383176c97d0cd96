"""Polling with a wall-clock timeout."""

import time


def wait_until(condition, timeout_s=60):
    """Poll `condition` until it returns a truthy value, and return that. Fail after `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.02)
    return result
