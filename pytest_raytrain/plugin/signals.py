"""SIGTERM ends the run as Ctrl-C does: fixtures are torn down, and reports are written."""

import signal
import threading
from types import FrameType

import pytest


def stop_on_sigterm(config: pytest.Config) -> None:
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
