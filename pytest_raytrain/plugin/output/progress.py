"""What a long wait is for: a status line on a terminal, and elsewhere a line now and then."""

import contextlib
import os
import threading

import pytest

from pytest_raytrain.compare.pace import Audience
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.text import minutes_and_seconds, plain_text

_TICK_S, _LINE_EVERY_S = 1, 30
_PROGRESS: "pytest.StashKey[Audience]" = pytest.StashKey()


def progress_of(config: pytest.Config) -> Audience:
    if _PROGRESS not in config.stash:
        is_heard = config.pluginmanager.has_plugin("terminalreporter")
        is_heard &= not (config.stash[SETTINGS].is_side or hasattr(config, "workerinput"))
        config.stash[_PROGRESS] = _Progress(config) if is_heard else Audience()
    return config.stash[_PROGRESS]


class _Progress(Audience):
    def __init__(self, config: pytest.Config) -> None:
        self._reporter = reporter = config.pluginmanager.getplugin("terminalreporter")
        self._writer = config.get_terminal_writer()
        # `isatty` is a plain bool before pytest 8.4.1, and then one that may also be called.
        self._on_terminal = bool(reporter.isatty) and os.environ.get("TERM") != "dumb"
        capture = config.pluginmanager.get_plugin("capturemanager")
        # A thread writes while a test runs, when pytest has pointed the usual output elsewhere.
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            self._output = os.dup(1)
        config.add_cleanup(self._close)
        self._note, self._since, self._ends_at = "", 0.0, 0.0
        self._lock = threading.Lock()
        self._cleared, self._ended_width = threading.Event(), 0
        self._ticker: threading.Thread | None = None

    def say(self, line: str) -> None:
        with self._lock:
            self._redraw("")
            if self._writer.width_of_current_line and not self._reporter.currentfspath:
                self._reporter.line("")
            self._reporter.write_line(line)
            self._reporter.flush()

    def show(self, note: str, left_s: float | None = None) -> None:
        with self._lock:
            self._note, self._ends_at = plain_text(note), monotonic() + (left_s or 0.0)
        if note and self._ticker is None:
            self._since = monotonic()
            self._cleared.clear()
            self._ticker = threading.Thread(
                target=self._tick, name="raytrain-progress", daemon=True
            )
            self._ticker.start()
        elif self._ticker and not note:
            self._cleared.set()
            self._ticker.join()
            self._ticker = None
        with self._lock:
            self._redraw(self._text())

    def _tick(self) -> None:
        while not self._cleared.wait(_TICK_S if self._on_terminal else _LINE_EVERY_S):
            with self._lock:
                if self._on_terminal:
                    self._redraw(self._text())
                elif text := self._text():
                    self._write_line(text)

    def _text(self) -> str:
        if not self._note:
            return ""
        times = minutes_and_seconds(monotonic() - self._since)
        if (left_s := self._ends_at - monotonic()) > 0:
            times += f", {minutes_and_seconds(left_s)} left"
        return f"[{times}] {self._note}"

    def _redraw(self, text: str) -> None:
        if self._on_terminal:
            # The cursor is saved, and restored for pytest. With no wrapping, the note is one line.
            self._write(f"\x1b7\x1b[?7l\x1b[K {text}\x1b[?7h\x1b8")

    def _write_line(self, text: str) -> None:
        """pytest may have left its own line open, and does not know that we have ended that."""
        width = self._writer.width_of_current_line
        self._write(f"{text}\n" if width in (0, self._ended_width) else f"\n{text}\n")
        self._ended_width = width

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # Whoever read the output may have gone.
            os.write(self._output, text.encode())

    def _close(self) -> None:
        if self._ticker:
            self.show("")
        os.close(self._output)
