"""Ends a run early."""

import faulthandler
import os
import signal
import threading
from types import FrameType

import pytest


def stop_on_sigterm(config: pytest.Config) -> None:
    """Makes SIGTERM act as Ctrl-C does: fixtures are torn down, and reports are written."""
    if threading.current_thread() is not threading.main_thread():
        return
    if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return  # The handler is ours already, or belongs to the program that runs pytest.

    def interrupt(number: int, frame: FrameType | None) -> None:
        restore()  # A second SIGTERM ends the process at once.
        if session := config.pluginmanager.get_plugin("session"):
            session.shouldstop = "SIGTERM"  # The test may swallow the exception.
        raise KeyboardInterrupt("SIGTERM")

    def restore() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    signal.signal(signal.SIGTERM, interrupt)
    config.add_cleanup(restore)


def abandon_run(item: pytest.Item, reason: str) -> None:
    """Ends the process from the watchdog's thread, when no signal can interrupt a test."""
    if capture := item.config.pluginmanager.get_plugin("capturemanager"):
        capture.suspend_global_capture()
    message = f"\n{item.nodeid}: {reason}\nIt cannot be interrupted, so the run ends here.\n"
    os.write(2, message.encode())
    faulthandler.dump_traceback(2)
    os._exit(pytest.ExitCode.TESTS_FAILED)
