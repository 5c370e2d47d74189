"""A script's own handlers of its exit and of signals, which belong to its run and not pytest's."""

import atexit
import contextlib
import functools
import signal
import sys
import threading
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


def signal_handlers_in_any_thread() -> contextlib.AbstractContextManager[object]:
    """A steady job runs in a thread, where Python refuses to set a handler. It gets no signal."""
    plain, script_thread = signal.signal, threading.current_thread()

    def set_handler(number: int, handler: Any) -> Any:
        is_script = threading.current_thread() is script_thread
        return signal.getsignal(number) if is_script else plain(number, handler)

    if script_thread is threading.main_thread():
        return contextlib.nullcontext()
    return mock.patch.object(signal, "signal", set_handler)
