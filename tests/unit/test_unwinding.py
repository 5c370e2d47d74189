"""The user's code is ended in spite of `except Exception`, and its clean-up still runs."""

import contextlib

import pytest

from pytest_raytrain.process.unwinding import CutShort, until_cut_short


def test_a_retry_does_not_catch_it_and_an_error_of_the_clean_up_is_dropped():
    log = []
    with until_cut_short():
        try:
            for _ in range(3):
                with contextlib.suppress(Exception):
                    log.append("tried")
                    raise CutShort
        finally:
            log.append("finally")
            raise KeyError("a result that is missing")
    assert log == ["tried", "finally"]


def test_an_error_before_any_cut_passes():
    with pytest.raises(KeyError), until_cut_short():
        raise KeyError
