"""The figures of a single run of a script, at any moment of it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.explain.explanation import explain
from pytest_raytrain.gate.steadiness import Total, settled_from
from pytest_raytrain.measure.batches import TimedPass, of_a_call
from pytest_raytrain.measure.executions import relative_to, source_rows
from pytest_raytrain.measure.fits.monitor import FitMonitor
from pytest_raytrain.measure.fits.record import record_of
from pytest_raytrain.measure.instruments import Instruments, Readings
from pytest_raytrain.measure.instruments.profiler import Profiler
from pytest_raytrain.measure.loop import with_samples
from pytest_raytrain.measure.metrics import built_in
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.measure.sources import round_of
from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import FIT, JOB, STARTUP, Measurement, Run
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.stage_seconds import (
    FILLING,
    PLANNING,
    RUNNING,
    STARTING,
    STARVED,
    StageTotals,
    covered_s,
)
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting
from pytest_raytrain.report.script import chain_of
from pytest_raytrain.scripts.child.steady import LONG_S
from pytest_raytrain.scripts.location import ScriptLocation
from pytest_raytrain.scripts.messages import FitBegins, FitEnded, FromRanks, News, Progress
from pytest_raytrain.scripts.rows import stages_of
from pytest_raytrain.scripts.run import RunningScript
from pytest_raytrain.text import number, shortened

# A training is all alike, and so needs less time to show its rate than a script's datasets do.
_TRAINING_S = 15
_LONGEST_CHAIN = 60
_WAITS_OF_A_START = (PLANNING, STARTING)


class ScriptFigures(NamedTuple):
    kind: str
    record: RunRecord
    profile: Profile | None


class _Moment(NamedTuple):
    """The script's totals while one dataset was giving its output."""

    total: Total
    stage_totals: StageTotals


class RunFigures:
    def __init__(self, location: ScriptLocation, root: Path, *, is_profiled: bool) -> None:
        self._location, self._root, self._is_profiled = location, root, is_profiled
        self._instruments = Instruments(location.instruments())
        self._progress, self._sightings = Progress(), list[Sighting]()
        self._is_reading, self._readings = False, Readings()
        self._profiler: Profiler | None = None
        self._profile: Profile | None = None
        self._flowing: tuple[str, list[_Moment]] = ("", [])
        """This has the running dataset's id, and the moments since its first output."""
        self._steady_from: _Moment | None = None
        self._monitor: FitMonitor | None = None
        self._fit: ScriptFigures | None = None
        self._fit_so_far: RunRecord | None = None
        self.fit_trouble: str | None = None

    def close(self) -> None:
        self._instruments.close()

    def hear(self, news: News | None, run: RunningScript) -> None:
        if isinstance(news, Progress):
            self._progress, self._sightings = run.progress, run.sightings
            if news.has_connected and not (self._is_reading or self._readings.machine):
                self._is_reading = True
                self._instruments.start()
                self._start_profile()
            self._instruments.poll()
            self._note_flow()
        elif isinstance(news, FitBegins):
            self._end_fit({})
            self._stop_reading()
            self._monitor, self._fit_so_far = FitMonitor(self._instruments), None
        elif isinstance(news, FromRanks) and self._monitor:
            self._monitor.hear(news.messages)
            if any(message.so_far for message in news.messages):
                self._note_rounds(self._monitor)
        elif isinstance(news, FitEnded):
            self._end_fit(news.durations)

    def stop(self) -> None:
        self._end_fit({})
        self._stop_reading()

    def has_settled(self) -> bool:
        if self._monitor:
            rounds = self._fit_so_far.run.rounds if self._fit_so_far else []
            times = accumulate((round_.seconds for round_ in rounds), initial=0.0)
            rows = accumulate((round_.rows for round_ in rounds), initial=0)
            return settled_from(list(map(Total, times, rows)), _TRAINING_S) is not None
        # A script that prepares its data and then trains is measured by its fit.
        if self._progress.may_train and not self._fit:
            return False
        moments = self._flowing[1]
        if (index := settled_from([moment.total for moment in moments], LONG_S)) is not None:
            self._steady_from = moments[index]
        return index is not None

    def standing(self) -> tuple[str, Callable[[], str] | None]:
        """Returns what the script is doing, and a function that tells its figures so far."""
        if self._monitor:
            record = self._fit_so_far
            doing = "training" if self._monitor.has_rounds else "starting the training"
            return doing, partial(_figures, FIT, record) if record else None
        if running := self._running():
            execution = running.execution
            doing = shortened(chain_of(execution), _LONGEST_CHAIN)
            if execution.file and execution.line:
                doing += f" at {self.named(execution.file, execution.line)}"
            # A dataset's time is accounted for only as its blocks arrive.
            record = self._job_so_far() if any(op.rows for op in execution.operators) else None
            return doing, partial(_figures, JOB, record) if record else None
        activity, place = self._progress.activity, self._progress.place
        if activity == "running" and place:
            return f"running {self.named(*place)}", None
        return activity, None

    def named(self, file: str, line: int) -> str:
        return f"{relative_to(self._root, file)}:{line}"

    def datasets_s(self) -> float:
        """Returns the time in which the script's process ran at least one dataset."""
        local = [sighting for sighting in self._sightings if not sighting.is_from_a_worker]
        return covered_s((run.began, run.began + run.execution.seconds) for run in local)

    def waiting_s(self) -> float:
        """Returns the part of `datasets_s` in which they were planned, or waited for workers."""
        waiting_s = sum(map(self._progress.stage_totals.seconds_of, _WAITS_OF_A_START))
        # The waits of datasets that ran side by side may add up to more than all their time.
        return waiting_s if waiting_s < self.datasets_s() else 0.0

    def measured(self, remarks: Sequence[str]) -> ScriptFigures | None:
        """Returns the figures of its last training, or else those of all its datasets."""
        figures = self._fit
        if figures is None and (record := self._job_so_far()):
            # A function's share is to be of the time that the rate is of, without the start.
            spans = [self._moment().total.seconds]
            figures = ScriptFigures(JOB, record, self._profile and self._profile.but(spans=spans))
            remarks = [*remarks, *filter(None, [self.fit_trouble])]
        if figures is None:
            return None
        record = with_samples(figures.record, self._progress.deaths)
        guessed = "; ".join(filter(None, [record.run.guessed, *remarks])) or None
        run = record.run.but(guessed=guessed)
        sightings = list(map(_without_queued_rows, self._sightings))
        return figures._replace(record=replace(record, run=run, sightings=sightings))

    def _running(self) -> Sighting | None:
        for sighting in reversed(self._sightings):
            if not (sighting.has_ended or sighting.is_from_a_worker):
                return sighting
        return None

    def _rows(self) -> float:
        rows = source_rows(self._sightings)
        if rows is None:
            return 0
        return rows or self._progress.drawn_rows or 0

    def _note_flow(self) -> None:
        running = self._running()
        if running is None or not running.execution.rows_out:
            self._flowing = ("", [])
            return
        if self._flowing[0] != running.id:
            self._flowing = (running.id, [])
        self._flowing[1].append(self._moment())

    def _moment(self) -> _Moment:
        waiting_s, totals = self.waiting_s(), stages_of(self._progress)
        if waiting_s:
            overlap = StageTotals(seconds=dict.fromkeys([RUNNING, FILLING, STARVED], waiting_s))
            totals = totals.minus(overlap).with_seconds(dict.fromkeys(_WAITS_OF_A_START, 0.0))
        return _Moment(Total(self._progress.working_s - waiting_s, self._rows()), totals)

    def _job_so_far(self) -> RunRecord | None:
        """The job's start is a figure of its own, and dilutes neither the rate nor the limit."""
        progress, now = self._progress, self._moment()
        rows, seconds, totals = now.total.rows, now.total.seconds, now.stage_totals
        if start := self._steady_from:
            rows, seconds = rows - start.total.rows, seconds - start.total.seconds
            totals = totals.minus(start.stage_totals)
        if round(rows) < 1:
            return None
        samples = {STARTUP: progress.imports_s + progress.connecting_s + self.waiting_s()}
        timed = TimedPass(
            round(rows), seconds, samples=samples, stage_totals=of_a_call(totals, seconds)
        )
        run = Run(rounds=[round_of("The script", timed, self._readings, {})])
        return RunRecord(run, built_in(run))

    def _note_rounds(self, monitor: FitMonitor) -> None:
        had_rounds = self._fit_so_far is not None
        with contextlib.suppress(RaytrainError):  # It has no whole round yet.
            self._fit_so_far = record_of(monitor, monitor.logs_so_far, durations={}, result=None)
        if self._fit_so_far and not had_rounds:
            self._start_profile()

    def _end_fit(self, durations: dict[str, float]) -> None:
        monitor, self._monitor = self._monitor, None
        if monitor is None:
            return
        monitor.finish()
        logs = monitor.logs if durations else monitor.logs_so_far
        try:
            record = record_of(monitor, logs, durations, result=None)
        except RaytrainError as error:
            self.fit_trouble = f"Its training has no rate. {error}" if durations else None
        else:
            self._fit = ScriptFigures(FIT, record, self._stop_profile())

    def _stop_reading(self) -> None:
        if self._is_reading:
            self._is_reading, self._readings = False, self._instruments.stop()
            self._profile = self._stop_profile()
            self._start_profile()

    def _start_profile(self) -> None:
        """The profile has one span, since it covers the whole run and is no sample of rounds."""
        if self._is_profiled:
            self._profiler = Profiler(self._location, self._root)
            self._profiler.start()

    def _stop_profile(self) -> Profile | None:
        if self._profiler is None:
            return None
        self._profiler.stop()
        return self._profiler.profile()


def _without_queued_rows(sighting: Sighting) -> Sighting:
    """A source runs far ahead, so its rows would give a running dataset a rate that it has not."""
    execution = sighting.execution
    if sighting.has_ended or not execution.rows_in:
        return sighting
    rows_in = round(execution.rows_in * sighting.part_through)
    return replace(sighting, execution=replace(execution, rows_in=rows_in))


def _figures(kind: str, record: RunRecord) -> str:
    measurement = Measurement(kind=kind, metrics=record.metrics, runs=[record.run])
    limit = explain(measurement).explanation.bottleneck
    return f"{number(rate(record.run.rounds))} rows/s so far, limited by {limit}"
