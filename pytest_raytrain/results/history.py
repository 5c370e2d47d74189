"""A folder of result files, as a series of runs for each test."""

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
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.results import result_file
from pytest_raytrain.text import digest

_NEEDED = ("test", "nodeid", "verdict", "machine", "setting", "tolerance", "measurement")
_FILES_A_PROCESS = 50


@dataclass(frozen=True)
class Series:
    """The runs of one test on one class of machine, since its work last changed."""

    test: str
    place: str
    unit: str
    tolerance: float
    points: list[Point]
    trend: Trend
    left_out: int
    """The runs that did other work."""


@dataclass(frozen=True)
class _Entry:
    test: str
    place: str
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
    found = defaultdict(list)
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(processes, initializer=_end_with_parent)
    try:
        for entries in pool.map(_entries, paths, chunksize=_FILES_A_PROCESS):
            for one in entries:
                found[one.place, one.test].append(one)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
    return [_series(entries) for _, entries in sorted(found.items())]


def _end_with_parent() -> None:
    """A worker would wait for its next file forever."""

    def wait_and_exit() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait_and_exit, daemon=True).start()


def _series(entries: list[_Entry]) -> Series:
    # A run may have been stored twice. Those without a time stay in the order of their files.
    unique = {(one.point.time or place, one.point.rate): one for place, one in enumerate(entries)}
    entries = sorted(unique.values(), key=lambda one: one.point.time or "")
    last = entries[-1]
    points = [one.point for one in entries if one.work == last.work]
    found = trend(points, last.tolerance)
    left_out = len(entries) - len(points)
    return Series(last.test, last.place, last.unit, last.tolerance, points, found, left_out)


def _entries(path: Path) -> list[_Entry]:
    found = []
    for fields in result_file.read(path).fields():
        needed = {name: fields[name] for name in _NEEDED if name in fields}
        _drop_details(needed.get("measurement"))
        result = result_file.validated(needed, path)
        now = result.observed.measurement and by_itself(result.observed.measurement)
        if result.decision.verdict and result.conditions.machine and now:
            place, tolerance = result.key.place, result.stored_rules.tolerance
            found.append(_Entry(result.test, place, now.unit, _work(now), tolerance, Point.of(now)))
    return found


def _work(measurement: Measurement) -> str:
    return digest([measurement.unit, measurement.work, measurement.kind == "stream"])


def _drop_details(measurement: Any) -> None:
    """Checking what is not used would take most of the time. Any other shape is refused later."""
    try:
        for run in measurement["runs"]:
            run["warm_up"] = None
            for one in run["rounds"]:
                one["stages"], one["samples"] = None, {}
    except (KeyError, TypeError):
        return
