"""Tells which of the collected tests are measured."""

import pytest


def is_measured(item: pytest.Item) -> bool:
    """A module's marker also reaches its tests that measure nothing; those are left alone."""
    if not isinstance(item, pytest.Function):
        return False
    if "benchmark" not in item.fixturenames:
        return any(marker.name == "throughput" for marker in item.own_markers)
    return (
        "_raytrain_throughput" in item.fixturenames
        or item.get_closest_marker("throughput") is not None
    )
