"""Waits for an answer from Ray. This module does not import Ray."""

import sys
from typing import Any

from pytest_raytrain.process.clock import monotonic


def get_within(answer: Any, seconds: float) -> Any:
    """Ray's own timeout would count the time for which a comparison had us suspended."""
    ray, end = sys.modules["ray"], monotonic() + seconds
    while True:
        try:
            return ray.get(answer, timeout=seconds)
        except ray.exceptions.GetTimeoutError:
            if (seconds := end - monotonic()) <= 0:
                raise
