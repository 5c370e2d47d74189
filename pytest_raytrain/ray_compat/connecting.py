"""A script's own calls to connect to Ray and to leave it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import ray


class _Context(contextlib.AbstractContextManager["_Context"]):
    """What a script uses of `ray.init`'s value. Ray's own disconnects at the end of a `with`."""

    dashboard_url = None

    def __init__(self) -> None:
        self.address_info = {"address": ray.get_runtime_context().gcs_address}

    def __getitem__(self, name: str) -> Any:
        return self.address_info[name]

    def __exit__(self, *_: object) -> None: ...

    def disconnect(self) -> None: ...


@contextlib.contextmanager
def staying_connected(on_init: Callable[[Mapping[str, Any]], None]) -> Iterator[None]:
    """`on_init` gets the runtime_env of each `ray.init`, and finds Ray's own functions in place."""
    plain = {name: getattr(ray, name) for name in ("init", "shutdown")}

    def init(*_: Any, runtime_env: Mapping[str, Any] | None = None, **__: Any) -> _Context:
        with mock.patch.multiple(ray, **plain):
            on_init(runtime_env or {})
        return _Context()

    with mock.patch.multiple(ray, init=init, shutdown=lambda *_, **__: None):
        yield
