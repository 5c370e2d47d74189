"""How a task or an actor tells something to a process that is no actor: through Ray's own store."""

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
NAMESPACE = "raytrain"


def of_this_job(topic: str) -> str:
    """Returns the start of the keys on that topic."""
    return f"{sys.modules['ray'].get_runtime_context().get_job_id()}/{topic}/"


def post(key: str, value: bytes) -> None:
    MAIL.put(key, value, overwrite=True, namespace=NAMESPACE)


def keys_under(prefix: str) -> list[str]:
    return [key.decode() for key in MAIL.keys(prefix, namespace=NAMESPACE)]


def read(key: str) -> bytes | None:
    value: bytes | None = MAIL.get(key, namespace=NAMESPACE)
    return value


def discard(key: str, *, and_all_under_it: bool = False) -> None:
    MAIL.delete(key, del_by_prefix=and_all_under_it, namespace=NAMESPACE)
