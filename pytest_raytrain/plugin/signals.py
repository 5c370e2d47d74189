"""Ending a run early."""

import faulthandler
import os
import signal
import threading
from types import FrameType

import pytest


def stop_on_sigterm(config: pytest.Config) -> None:
    """As Ctrl-C does: fixtures are torn down, and reports are written."""
    if threading.current_thread() is not threading.main_thread():
        return
    if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return  # Ours already, or the host's.

    def interrupt(number: int, frame: FrameType | None) -> None:
        restore()  # A second one does not wait.
        if session := config.pluginmanager.get_plugin("session"):
            session.shouldstop = "SIGTERM"  # In case the test swallows the exception.
        raise KeyboardInterrupt("SIGTERM")

    def restore() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    signal.signal(signal.SIGTERM, interrupt)
    config.add_cleanup(restore)


def abandon_run(item: pytest.Item, reason: str) -> None:
    """From the watchdog's thread, for a test that no signal can bring back."""
    if capture := item.config.pluginmanager.get_plugin("capturemanager"):
        capture.suspend_global_capture()
    message = f"\n{item.nodeid}: {reason}\nIt cannot be interrupted, so the run ends here.\n"
    os.write(2, message.encode())
    faulthandler.dump_traceback(2)
    os._exit(pytest.ExitCode.TESTS_FAILED)
