"""A test's error: without our frames in pytest's output, and without secrets in our reports."""

import ast
import contextlib
import linecache
import os
import re
import traceback
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import TracebackType

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin.parameters import is_shown, is_suite_case, parameters_of
from pytest_raytrain.process.user_code import PLUGIN, is_library
from pytest_raytrain.results.redaction import redacted, secret_texts, secret_variables
from pytest_raytrain.text import printable
from pytest_raytrain.train.failures import worker_tracebacks

_WORK = (PLUGIN / "workloads", PLUGIN / "perf_tests")


def without_our_frames(
    raised: pytest.ExceptionInfo[BaseException],
) -> pytest.ExceptionInfo[BaseException]:
    """Drops our frames, and those of the libraries through which we call the user's function."""
    kept: list[TracebackType] = []
    # This is where the frames since the user's last one begin, if one of them is ours.
    since_ours: int | None = None
    entry: TracebackType | None = raised.tb
    while entry:
        path = Path(entry.tb_frame.f_code.co_filename)
        is_ours = path.is_relative_to(PLUGIN) and not any(map(path.is_relative_to, _WORK))
        if is_ours and since_ours is None:
            since_ours = len(kept)
        elif not is_library(str(path)) and since_ours is not None:
            del kept[since_ours:]
            since_ours = None
        # The last one stays, since a fault there may be ours.
        if not (is_ours and entry.tb_next):
            kept.append(entry)
        entry = entry.tb_next
    chain = None
    for entry in reversed(kept):
        chain = TracebackType(chain, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    assert chain
    return pytest.ExceptionInfo.from_exc_info((raised.type, raised.value, chain))


def message_of(error: BaseException) -> str:
    """Returns the message without the values that pytest adds to an `assert`, except numbers."""
    text = worker_tracebacks(error) or str(error) or type(error).__name__
    added = re.search(r"^assert .*", text, re.MULTILINE)
    if not (isinstance(error, AssertionError) and added):
        return text
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    source = _assertion_at(frame.f_code.co_filename, line)
    values = "" if {"'", '"'} & set(added[0]) or added[0] == source else f"\n{added[0]}"
    return f"{text[: added.start()]}{source}{values}"


def _assertion_at(file: str, line: int) -> str:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, ast.Assert) and node.lineno <= line <= (node.end_lineno or 0):
                return ast.unparse(node)
    return "assert"


def traceback_of(error: BaseException) -> str:
    """Returns the user's lines of a side's error, whose own output nobody sees, without values."""
    if isinstance(error, RaytrainError) or worker_tracebacks(error):
        return message_of(error)
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if not is_library(frame.filename)]
    return (
        f"{''.join(traceback.format_list(user_frames))}{type(error).__name__}: {message_of(error)}"
    )


def without_secrets(
    text: str, item: pytest.Item | None = None, error: BaseException | None = None
) -> str:
    """Redacts the text. A string that a fixture gives, or that the test's id hides, is a secret."""
    secrets = secret_variables(os.environ)
    if item:
        for name, candidates in _possible_secrets(item, error):
            secrets |= {secret: name for secret in candidates if not is_shown(secret, item)}
    return printable(redacted(text, secrets))


def _possible_secrets(
    item: pytest.Item, error: BaseException | None
) -> Iterator[tuple[str, Iterable[str]]]:
    for name, value in _fixture_values(item, error):
        yield name, secret_texts(name, value, is_hidden=False)
    for name, value in parameters_of(item).items():
        yield name, secret_texts(name, value, is_hidden=not is_suite_case(name, item))


def _fixture_values(item: pytest.Item, error: BaseException | None) -> Iterator[tuple[str, object]]:
    yield from (getattr(item, "funcargs", None) or {}).items()
    # The arguments of a fixture that failed are not among the test's yet.
    for frame, _ in traceback.walk_tb(error.__traceback__) if error else ():
        if not is_library(frame.f_code.co_filename):
            names = set(frame.f_locals) & set(getattr(item, "fixturenames", ()))
            yield from ((name, frame.f_locals[name]) for name in names)
