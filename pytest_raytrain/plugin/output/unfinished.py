"""The result that a test has so far, for the reports of a run that is killed before its end.

A profile or a comparison may take minutes, and no hook carries anything from a running test. So a
worker of xdist leaves the result in a file, for which the controller keeps looking.
"""

import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pytest

from pytest_raytrain.model.result import Result
from pytest_raytrain.plugin.stash import KEEP_UNFINISHED
from pytest_raytrain.results.files import write_atomically
from pytest_raytrain.text import digest

_POLL_S = 0.5


def keep_unfinished(config: pytest.Config, nodeid: str, make_result: Callable[[], Result]) -> None:
    """The result is made only if a report file shows it, or if the run is cut short."""

    @cache
    def unfinished() -> Result:
        return make_result().ended(unfinished=True)

    if worker := getattr(config, "workerinput", None):
        path = Path(worker["raytrain_locks"], f"{digest(nodeid)}.json")
        write_atomically(path, unfinished().model_dump_json())
    else:
        config.stash[KEEP_UNFINISHED](nodeid, unfinished)


class FromWorkers:
    """Hands each result that a worker leaves in the folder to `keep`, until it is closed."""

    def __init__(self, folder: Path, keep: Callable[[str, Callable[[], Result]], None]) -> None:
        self._folder, self._keep, self._closed = folder, keep, threading.Event()
        self._thread = threading.Thread(target=self._follow, name="raytrain-results", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _follow(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closed.wait(_POLL_S)
            for path in self._folder.glob("*.json"):
                # The file is moved first, since a worker may replace it at any moment.
                taken = path.rename(path.with_suffix(".taken"))
                result = Result.model_validate_json(taken.read_bytes())
                self._keep(result.nodeid, partial(result.ended, unfinished=True))
