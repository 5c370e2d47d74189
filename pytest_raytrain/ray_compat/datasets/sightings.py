"""Gathers the records of the datasets that a Ray job runs, in whichever of its processes."""

import contextlib
import functools
import logging
import pickle
import sys
import threading
import weakref
from collections.abc import Iterator
from dataclasses import replace

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat import feature
from pytest_raytrain.ray_compat.datasets.dataset_run import DatasetRun, Sighting
from pytest_raytrain.ray_compat.datasets.mail import MAIL, of_this_job
from pytest_raytrain.ray_compat.datasets.observer import FIRST_TASKS, Listener, listening
from pytest_raytrain.ray_compat.datasets.tallies import CountBlock
from pytest_raytrain.text import digest

_TOPIC = "from workers"
# A worker may be ended in the midst of a dataset, so it also posts one that is still running.
_POSTING_S, _SHARE_OF_TIME = 2.0, 0.01

_log = logging.getLogger(feature.__name__)
_for_good = contextlib.ExitStack()
_relayed_warnings: set[str] = set()
_fetching = threading.RLock()
_in_drivers: "weakref.WeakSet[Sightings]" = weakref.WeakSet()


class Sightings(Listener):
    def __init__(self, count_written: CountBlock | None = None, most_tasks: float = 0) -> None:
        """Each step of a dataset is counted in `most_tasks` of its tasks."""
        self.count_written, self._most_tasks = count_written, most_tasks
        self.at_the_end: list[Sighting] = []
        """`sighting_datasets` fills this as its block ends."""
        self.from_workers: dict[str, Sighting] = {}
        self._runs: list[DatasetRun] = []
        _fetch()  # What was posted before now belongs to the earlier listeners.
        _in_drivers.add(self)

    def tasks_to_count(self) -> float:
        return self._most_tasks

    def starts(self, run: DatasetRun) -> None:
        self._runs.append(run)

    def here(self) -> list[Sighting]:
        return [run.sighting() for run in list(self._runs)]

    def elsewhere(self) -> list[Sighting]:
        """Returns those that the job's workers have posted since this was made."""
        _fetch()
        return sorted(self.from_workers.values(), key=lambda sighting: sighting.began)


@contextlib.contextmanager
def sighting_datasets(count_written: CountBlock | None = None) -> Iterator[Sightings]:
    sightings = Sightings(count_written)
    # After an error, the cluster may not answer any more.
    has_failed = True
    try:
        with listening(sightings):
            yield sightings
        has_failed = False
    except GeneratorExit:  # This is how a stream is closed.
        has_failed = False
        raise
    finally:
        if not has_failed:
            sightings.at_the_end += [*sightings.here(), *sightings.elsewhere()]
        _in_drivers.discard(sightings)


def _fetch() -> None:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        with _fetching:
            _fetch_from_ray()


@MAIL.or_else(None)
def _fetch_from_ray() -> None:
    for key in MAIL.keys(of_this_job(_TOPIC)):
        value = MAIL.get(key)
        MAIL.delete(key)
        news = pickle.loads(value) if value else None
        if isinstance(news, Sighting):
            for sightings in list(_in_drivers):
                known = sightings.from_workers.get(news.id)
                if not (known and known.has_ended):
                    sightings.from_workers[news.id] = news
        elif news and news not in _relayed_warnings:
            _relayed_warnings.add(news)
            _log.warning("%s", news)


class _Poster(Listener, logging.Handler):
    """Posts a worker's sightings, and our warnings, which nobody would see in a worker's log."""

    def __init__(self) -> None:
        logging.Handler.__init__(self, logging.WARNING)
        self._due: dict[DatasetRun, float] = {}
        self._has_run_one = False

    def tasks_to_count(self) -> float:
        """A trainer runs each dataset in a process of its own, where the first run warms up."""
        return 0 if self._has_run_one else FIRST_TASKS

    def starts(self, run: DatasetRun) -> None:
        self._has_run_one = True
        self._due[run] = monotonic() + _POSTING_S

    def steps(self, run: DatasetRun) -> None:
        if (began := monotonic()) >= self._due.get(run, float("inf")):
            _post(run.sighting())
            self._due[run] = began + max(_POSTING_S, (monotonic() - began) / _SHARE_OF_TIME)

    def ends(self, run: DatasetRun) -> None:
        self._due.pop(run, None)
        _post(run.sighting())

    def emit(self, record: logging.LogRecord) -> None:
        _post_under(digest(record.getMessage()), record.getMessage())


def _post(sighting: Sighting) -> None:
    """The last sighting has a key of its own, so that discarding an earlier one cannot lose it."""
    name = f"{sighting.id}/{'ended' if sighting.has_ended else 'running'}"
    _post_under(name, replace(sighting, is_from_a_worker=True))


@MAIL.or_else(None)
def _post_under(name: str, news: Sighting | str) -> None:
    MAIL.put(of_this_job(_TOPIC) + name, pickle.dumps(news))


@functools.cache
def post_from_this_worker() -> None:
    """Lets the driver hear of the datasets that this process runs from now on."""
    poster = _Poster()
    _log.addHandler(poster)
    _for_good.enter_context(listening(poster))
