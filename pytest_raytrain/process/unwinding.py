"""Ending the user's code with an exception that a bare `except` cannot stop. Standard library only.

A retry loop would take that exception for a failure, and go on to code that must not run. So each
of the user's frames is traced, and the exception is raised again at any line that is no clean-up.
"""

import ast
import contextlib
import ctypes
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

from pytest_raytrain.process.statements import (
    as_outermost_code,
    lines_of,
    statements_around,
    user_frames,
)


class CutShort(BaseException):
    """It is no Exception, so that most libraries let it pass."""


def cut_short() -> NoReturn:
    """Only `finally` blocks and the ends of `with` blocks run, up to `until_cut_short`."""
    allowed: dict[FrameType, set[int]] = {}
    for frame in user_frames(sys._getframe()):
        if statements := statements_around(frame):
            allowed[frame] = {line for node in statements for line in _clean_up_lines(node)}

    def check(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and frame.f_lineno not in allowed[frame]:
            raise CutShort
        return check

    def trace_frames(*_: object) -> None:
        sys.settrace(_trace_nothing)
        for frame in allowed:
            frame.f_trace = check

    if allowed:
        trace_frames()
        # Python stops tracing once a trace function has raised, so the next call starts it again.
        sys.setprofile(trace_frames)
    raise CutShort


def cut_thread_short(thread: threading.Thread) -> None:
    """The exception is raised there at its next line of Python."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CutShort)
    )


@contextlib.contextmanager
def until_cut_short() -> Iterator[None]:
    """After `cut_short`, whatever the clean-up raises is dropped, as it may miss a result."""
    tracer, profiler = sys.gettrace(), sys.getprofile()
    try:
        with as_outermost_code():
            yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) or not _follows_a_cut(error):
            raise
    finally:
        sys.setprofile(profiler)
        sys.settrace(tracer)


def _trace_nothing(*_: object) -> None:
    """Functions that the clean-up calls are not traced."""


def _follows_a_cut(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, CutShort) or _follows_a_cut(error.__context__))


def _clean_up_lines(node: ast.AST) -> Iterator[int]:
    """The lines of this statement that Python passes on an exception's way out of it."""
    if isinstance(node, ast.With):
        yield from range(node.lineno, max(node.body[0].lineno, node.lineno + 1))
    elif isinstance(node, ast.Try | ast.TryStar):
        for handler in node.handlers:
            yield from range(handler.lineno, handler.body[0].lineno)
        for statement in node.finalbody:
            yield from lines_of(statement)
