"""Where a thread is in the user's source. Standard library only."""

import ast
import contextlib
import functools
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterator
from types import FrameType

from pytest_raytrain.process.stack_samples import is_library

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_callers: set[FrameType] = set()


def user_frames(top: FrameType) -> Iterator[FrameType]:
    """From the innermost outwards."""
    for frame, _ in traceback.walk_stack(top):
        if frame in _callers:
            return
        if not is_library(frame.f_code.co_filename):
            yield frame


@contextlib.contextmanager
def as_outermost_code() -> Iterator[None]:
    """Meanwhile `user_frames` leaves out the callers, such as the test that runs a script."""
    callers = set(user_frames(sys._getframe()))
    _callers.update(callers)
    try:
        yield
    finally:
        _callers.difference_update(callers)


def statements_around(frame: FrameType, line: int | None = None) -> list[ast.AST]:
    """Its function or module, and then each statement that holds that line, or its present one.

    The list is empty where the source cannot be had, as on another machine than the driver's.
    """
    found: list[ast.AST] = [_parsed("".join(linecache.getlines(frame.f_code.co_filename)))]
    while inner := next(_holding(found[-1], line or frame.f_lineno), None):
        found = [inner] if isinstance(inner, _SCOPES) else [*found, inner]
    return found if found[1:] else []


def lines_of(statement: ast.stmt | ast.expr) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


@functools.lru_cache(maxsize=16)
def _parsed(source: str) -> ast.Module:
    """Several frames share a file, and they are looked at while a round is being timed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.parse("")


def _holding(node: ast.AST, line: int) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _holding(child, line)
        elif isinstance(child, ast.stmt) and line in lines_of(child):
            yield child
