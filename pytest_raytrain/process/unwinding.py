"""Ending the user's code with an exception. Standard library only."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator


class CutShort(BaseException):
    """It is no Exception, so that `except Exception` lets it pass, as it does Ctrl-C."""


def cut_thread_short(thread: threading.Thread) -> None:
    """The exception is raised there at its next line of Python."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CutShort)
    )


@contextlib.contextmanager
def until_cut_short() -> Iterator[None]:
    """After `CutShort`, whatever the clean-up raises is dropped, as it may miss a result."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) or not _follows_a_cut(error):
            raise


def _follows_a_cut(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, CutShort) or _follows_a_cut(error.__context__))
