"""Waiting on conditions."""

import time


def wait_until(condition, timeout=20, what=None):
    """Poll condition() until it gives something true, and return that. Fail after the timeout."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or condition}"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return result
