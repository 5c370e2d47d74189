"""A folder of result files, as a series of runs for each test."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.explain.trend import Point, Trend, trend
from pytest_raytrain.model.figures import by_itself
from pytest_raytrain.model.measurement import STREAM
from pytest_raytrain.results import result_file
from pytest_raytrain.text import digest

_NEEDED = ("test", "nodeid", "verdict", "machine", "setting", "tolerance", "measurement")
_FILES_A_PROCESS = 50


@dataclass(frozen=True, kw_only=True)
class Series:
    """The runs of one test on one class of machine, since its work last changed."""

    test: str
    place: str
    unit: str
    tolerance: float
    points: list[Point]
    trend: Trend
    left_out: int
    """This many runs did other work than the latest."""


@dataclass(frozen=True, kw_only=True)
class _Entry:
    """One run of a test."""

    unit: str
    work: str
    tolerance: float
    point: Point


def read(folder: Path) -> list[Series]:
    if not folder.is_dir():
        raise RaytrainError(f"There is no folder {folder}.")
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".json"
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise RaytrainError(f"There is no .json file under {folder}.")
    processes = min(len(os.sched_getaffinity(0)), 1 + len(paths) // _FILES_A_PROCESS)
    entries_by_key = defaultdict(list)
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(processes, initializer=_end_with_parent)
    try:
        for entries in pool.map(_entries, paths, chunksize=_FILES_A_PROCESS):
            for key, entry in entries:
                entries_by_key[key].append(entry)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
    return [_series(*key, entries) for key, entries in sorted(entries_by_key.items())]


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for its next file forever."""

    def wait_and_exit() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait_and_exit, daemon=True).start()


def _series(place: str, test: str, entries: list[_Entry]) -> Series:
    # A run may have been stored twice. Those without a time stay in the order of their files.
    unique = {(entry.point.time or at, entry.point.rate): entry for at, entry in enumerate(entries)}
    entries = sorted(unique.values(), key=lambda entry: entry.point.time or "")
    latest = entries[-1]
    points = [entry.point for entry in entries if entry.work == latest.work]
    return Series(
        test=test,
        place=place,
        unit=latest.unit,
        tolerance=latest.tolerance,
        points=points,
        trend=trend(points, latest.tolerance),
        left_out=len(entries) - len(points),
    )


def _entries(path: Path) -> list[tuple[tuple[str, str], _Entry]]:
    """Returns the measured tests of one file, each with its place and its name as a key."""
    entries = []
    for fields in map(result_file.unpacked, result_file.read(path).packed):
        needed = {name: fields[name] for name in _NEEDED if name in fields}
        _drop_details(needed.get("measurement"))
        result = result_file.validated(needed, path)
        now = result.observed.measurement and by_itself(result.observed.measurement)
        if result.decision.verdict and result.conditions.machine and now:
            work = digest([now.unit, now.work, now.kind == STREAM])
            tolerance = result.stored_rules.tolerance
            entry = _Entry(unit=now.unit, work=work, tolerance=tolerance, point=Point.of(now))
            entries.append(((result.key.place, result.test), entry))
    return entries


def _drop_details(measurement: Any) -> None:
    """Validating what a trend does not use would take most of the time."""
    with contextlib.suppress(KeyError, TypeError):  # The validation refuses any other shape.
        for run in measurement["runs"]:
            run["warm_up"] = None
            for round_ in run["rounds"]:
                round_["stages"], round_["samples"] = None, {}
