"""A passing note after the cursor, on a terminal only."""

import contextlib
import os

import pytest

from pytest_raytrain.text import plain_text


def show_progress(config: pytest.Config, text: str) -> None:
    """An empty text clears it."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    # `isatty` is a plain bool before pytest 8.4.1, and then one that may also be called.
    if reporter is None or not reporter.isatty or os.environ.get("TERM") == "dumb":
        return
    text = plain_text(text)
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
        # Save the cursor, and restore it for pytest. With wrapping off, the note stays on its line.
        config.get_terminal_writer().write(f"\x1b7\x1b[?7l\x1b[K {text}\x1b[?7h\x1b8", flush=True)
