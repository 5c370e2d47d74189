"""Lets a task or an actor tell something to the driver, through Ray's key-value store."""

import sys

from pytest_raytrain.ray_compat.feature import Feature

_STORE = "ray.experimental.internal_kv"
MAIL = Feature(
    "the rows of reads and writes, and the datasets of other processes",
    put=f"{_STORE}:_internal_kv_put",
    get=f"{_STORE}:_internal_kv_get",
    keys=f"{_STORE}:_internal_kv_list",
    delete=f"{_STORE}:_internal_kv_del",
)


def of_this_job(topic: str) -> str:
    """Returns the start of the keys on that topic."""
    return f"raytrain/{sys.modules['ray'].get_runtime_context().get_job_id()}/{topic}/"
