"""Ending the user's code with an exception. This module uses only the standard library."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator


class CutShort(BaseException):
    """This is no Exception, so that `except Exception` lets it pass, as it does Ctrl-C."""


def cut_thread_short(thread: threading.Thread) -> None:
    """Raises `CutShort` in the thread, at its next line of Python."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CutShort)
    )


@contextlib.contextmanager
def until_cut_short() -> Iterator[None]:
    """Swallows `CutShort`, and what the clean-up then raises for want of a result."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) or not _follows_a_cut(error):
            raise


def _follows_a_cut(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, CutShort) or _follows_a_cut(error.__context__))
