"""The user's code is ended in spite of its `except` blocks, and its clean-up still runs."""

import contextlib
import sys

import pytest

from pytest_raytrain.process.unwinding import cut_short, until_cut_short


@contextlib.contextmanager
def closing(log):
    try:
        yield
    finally:
        log.append("closed")


def retries(log):
    with closing(log):
        while True:
            try:
                cut_short()
            except:  # noqa: E722
                log.append("handled")
            finally:
                log.append("finally")


def retries_a_helper(log):
    for _ in range(3):
        try:
            retries(log)
        except BaseException:
            log.append("handled outside")
    log.append("after")


def suppresses(log):
    with closing(log), contextlib.suppress(BaseException):
        cut_short()
    log.append("after")


def misses_a_result(log):
    try:
        try:
            result = cut_short()
        finally:
            log.append("finally")
            log.append(result)
    except Exception:
        log.append("handled")
    log.append("after")


def continues_in_finally(log):
    for _ in range(3):
        try:
            cut_short()
        finally:
            log.append("finally")
            continue  # noqa: B012
    log.append("after")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (retries, ["finally", "closed"]),
        (retries_a_helper, ["finally", "closed"]),
        (suppresses, ["closed"]),
        (misses_a_result, ["finally"]),
        (continues_in_finally, ["finally"]),
    ],
)
def test_only_the_clean_up_runs(code, expected):
    log, hooks = [], (sys.gettrace(), sys.getprofile())
    with until_cut_short():
        code(log)
    assert (log, (sys.gettrace(), sys.getprofile())) == (expected, hooks)
    assert sys.exception() is None


def test_an_error_before_any_cut_passes():
    with pytest.raises(KeyError), until_cut_short():
        raise KeyError
