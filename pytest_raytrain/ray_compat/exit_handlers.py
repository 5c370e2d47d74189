"""A script's own `atexit` handlers, which belong to its run and not to pytest's."""

import atexit
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from pytest_raytrain.process.stack_samples import is_library


@contextlib.contextmanager
def own_exit_handlers() -> Iterator[None]:
    """They run as the block ends. Those that a library registers are left to Python."""
    handlers: list[Callable[[], object]] = []
    plain, is_running = atexit.register, True

    def register(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not is_running or is_library(sys._getframe(1).f_code.co_filename):
            return plain(function, *args, **kwargs)
        handlers.append(functools.partial(function, *args, **kwargs))
        return function

    try:
        with mock.patch.object(atexit, "register", register):
            yield
    finally:
        is_running = False
        for handler in reversed(handlers):
            with contextlib.suppress(Exception):  # At exit, an error does not stop Python either.
                handler()
