"""Real time, also in a test that has frozen the usual clocks, as freezegun does."""

import time


def monotonic() -> float:
    """The clock behind `time.perf_counter`, which all processes of a machine share."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def unix_time() -> float:
    return time.clock_gettime(time.CLOCK_REALTIME)


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_time()))
