"""Keeping coverage and other tracers from slowing the rounds that count."""

import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def untraced(work: Callable[[], T], *, in_this_thread: bool = True) -> T:
    """Runs the work without a tracer. Threads that start meanwhile are never traced.

    It is no context manager, since coverage loses its place unless one frame stops and starts it.
    """
    tracer, new_threads_tracer = sys.gettrace(), threading.gettrace()
    threading.settrace(None)
    if tracer and in_this_thread:
        sys.settrace(None)
    try:
        return work()
    finally:
        threading.settrace(new_threads_tracer)
        if tracer and in_this_thread:
            sys.settrace(tracer)
