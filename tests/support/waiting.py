"""Waiting on conditions."""

import time
from pathlib import Path

# What every time-out is multiplied by. --ceph raises it.
slowness = 1


def wait_until(condition, timeout=20, what=None):
    """Poll condition() until it gives something true, and return that. Fail after the timeout."""
    timeout *= slowness
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        is_last_look = time.monotonic() >= deadline
        if result := condition():
            return result
        assert not is_last_look, f"waited {timeout} s for {what or condition}"
        time.sleep(pause)
        pause = min(1.5 * pause, 0.05)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def within(seconds, attempt, tries=10):
    """Call attempt(), whose assertions hold only if it takes less than so many seconds.

    A try that the machine stalls beyond that proves nothing, and is made again. One that fails in
    time fails the test, and so does a product that makes every try slow.
    """
    for _ in range(tries):
        began = time.monotonic()
        try:
            attempt()
        except AssertionError:
            if time.monotonic() - began < seconds:
                raise
        if time.monotonic() - began < seconds:
            return
    raise AssertionError(f"none of {tries} tries took less than {seconds} s")
