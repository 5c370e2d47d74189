"""Real time, also in a test that has frozen the usual clocks, as freezegun does."""

import time

from pytest_raytrain.process.pauses import with_missed


def monotonic() -> float:
    """Returns a time that all processes of a run share, and that stops while they are suspended."""
    now, missed = with_missed(_with_pauses)
    return now - missed.seconds


def _with_pauses() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def unix_time() -> float:
    return time.clock_gettime(time.CLOCK_REALTIME)


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_time()))
