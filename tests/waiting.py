"""Waiting for what another process does."""

import time


def wait_for(condition, seconds=120):
    """Returns the condition's last value, for the test to assert."""
    end = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < end:
        time.sleep(0.05)
    return value
