"""Tells what the script's main thread is doing, by a look at its stack every few milliseconds."""

import sys
import threading
import time
import traceback

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.user_code import is_library
from pytest_raytrain.text import printable

_LOOK_S = 0.02


class MainThread:
    def __init__(self) -> None:
        self.imports_s = 0.0
        """The script's own lines have spent this long on importing libraries."""
        self.is_importing = False
        self.place: tuple[str, int] | None = None
        self._thread = threading.get_ident()
        threading.Thread(target=self._keep_looking, name="raytrain-imports", daemon=True).start()

    def _keep_looking(self) -> None:
        last = monotonic()
        while True:
            time.sleep(_LOOK_S)
            self._look()
            since, last = last, monotonic()
            if self.is_importing:
                self.imports_s += last - since

    def _look(self) -> None:
        """A module of the user's that works as it is imported is no part of the imports."""
        called = ""
        top = sys._current_frames().get(self._thread)
        for frame, line in traceback.walk_stack(top) if top else ():
            if not is_library(file := frame.f_code.co_filename):
                self.place = printable(file), line
                self.is_importing = called.startswith("<frozen importlib")
                return
            # Ray imports its libraries as they are first named, as in `ray.data`.
            if not file.endswith("/ray/__init__.py"):
                called = file
        self.is_importing = False
