"""Makes rounds of a script: those of its fit, of its one long job, or else its whole runs.

Its first run shows which of those it is, and then goes on as the start of the measurement.
"""

import contextlib
import itertools
import logging
import pickle
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure import jobs
from pytest_raytrain.measure.batches import TimedPass, of_a_call
from pytest_raytrain.measure.counting.work import of_a_pass
from pytest_raytrain.measure.fits.monitor import FitMonitor
from pytest_raytrain.measure.fits.record import limit_for, record_of, with_datasets
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.loop import Harness, Source
from pytest_raytrain.measure.metrics import built_in
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.measure.sources import Setup, round_of
from pytest_raytrain.measure.streams.rounds import stream
from pytest_raytrain.measure.streams.steady_job import JOB_FLOW, check_steady_count
from pytest_raytrain.measure.streams.timing import Stretch, Stretches
from pytest_raytrain.model.measurement import FIT, JOB, STARTUP, STEADY_JOB, Round, Run
from pytest_raytrain.scripts.location import ScriptLocation
from pytest_raytrain.scripts.messages import (
    Cut,
    Cutting,
    Ended,
    EndJob,
    FitBegins,
    FitEnded,
    FitOrder,
    FromRanks,
    IsLong,
    News,
    Progress,
)
from pytest_raytrain.scripts.rows import counted_rows, stages_of
from pytest_raytrain.scripts.run import RunningScript, end, running
from pytest_raytrain.scripts.stage import Stage

_log = logging.getLogger(__name__)
_CUT = "cut into rounds, and ended in its first long write; steady=False runs it whole"
# The files that a steady job is writing as it is ended get this long.
_FINISHING_S = 60
# The first run may prove a steady job and go on into timed rounds, so its counting has an end.
_COUNTED_TASKS = 256


@dataclass(frozen=True, kw_only=True)
class Measuring:
    """Holds what the test has said of how its script is measured."""

    count: jobs.Count
    train_s: float | None
    steady: bool | None
    setup: Setup
    writes_for_real: bool


class RepeatedScript:
    def __init__(self, stage: Stage, how: Measuring) -> None:
        self.location = ScriptLocation(stage)
        self._stage, self._how, self._name = stage, how, stage.launch.target.name
        self._launch = replace(
            stage.launch,
            is_repeated=True,
            warms_up_workers=how.train_s is None,
            count=_pickled(how.count),
        )
        self._current_run = contextlib.ExitStack()
        self._first: RunningScript | None = None
        """This is the run that showed the kind, until the measurement has taken it over."""
        self._early_stretches: list[Stretch] = []
        self._has_told_of_a_refusal = False

    def close(self) -> None:
        self._current_run.close()

    def kind_and_source(self) -> tuple[str, Source]:
        host, how = self._stage.host, self._how
        harness = Harness(timeout_s=host.timeout_s, give_up=host.give_up, location=self.location)
        self._launch = replace(self._launch, cutting=self._cutting())
        run = self._first = self._start(harness, tasks_to_count=_COUNTED_TASKS)
        waiting = partial(run.wait_for, FitBegins, IsLong, meanwhile=self._keep_stretch)
        sign = harness.within_deadline(self._name, waiting)
        if isinstance(sign, FitBegins):
            if not (how.count is None or callable(how.count) or jobs.is_by_input(how.count)):
                raise RaytrainError(f"{self._name} trains, so count= is a function of a batch.")
            self._launch = replace(self._launch, cutting="never", warms_up_workers=False)
            return FIT, self._fits
        if how.train_s is not None:
            raise RaytrainError(f"train_s= is for a fit, and {self._name} makes none.")
        if isinstance(sign, IsLong) or how.steady:
            self._launch = replace(self._launch, cutting="always")
            return STEADY_JOB, self._steady_job
        counted_rows(self._name, run, how.count)  # A refusal is not to use up the measurement.
        self._launch = replace(self._launch, cutting="never")
        return JOB, self._whole_runs

    def _cutting(self) -> Cutting:
        how = self._how
        if how.steady:
            check_steady_count(how.count)
            return "always"
        # Nothing could repair a real write that was ended half done.
        if how.steady is False or how.writes_for_real:
            return "never"
        # A job that is cut has not read all its input, which is what the test has asked to count.
        if self._stage.host.is_a_test and not (how.count is None or callable(how.count)):
            return "never"
        # A job near the limit would otherwise be long in one run and short in the next.
        if (kind := self._stage.host.earlier_kind()) is None:
            return "if long"
        return "always" if kind == STEADY_JOB else "never"

    def _start(self, harness: Harness, tasks_to_count: int = 0) -> RunningScript:
        self._current_run.close()
        if self._how.setup:
            harness.within_deadline(f"The setup of {self._name}", self._how.setup)
        launch = replace(
            self._launch, is_profiled=self.location.is_profiling, tasks_to_count=tasks_to_count
        )
        run = self._current_run.enter_context(running(self._stage, launch))
        self.location.follow(run)
        return run

    def _take_first(self) -> RunningScript | None:
        first, self._first = self._first, None
        return first

    def _finish(self, run: RunningScript, seconds: float) -> None:
        end(run, seconds)
        # The script may have caught the error, and so be measured without some of its work.
        if (refusal := self._stage.refusal()) and not self._has_told_of_a_refusal:
            self._has_told_of_a_refusal = True
            _log.warning("%s went on after a refused write. %s", self._name, refusal)
        self._current_run.close()

    def _inconsistency(self) -> RaytrainError:
        return RaytrainError(f"{self._name} comes to a fit in some runs, and not in others.")

    def _whole_runs(self, harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        def round_from(name: str, run: RunningScript, readings: Readings) -> Round:
            self._finish(run, harness.timeout_s)
            progress = run.progress
            rows = counted_rows(self._name, run, self._how.count).rows
            samples = {STARTUP: progress.imports_s + progress.connecting_s}
            stage_totals = of_a_call(stages_of(progress), progress.working_s)
            timed = TimedPass(rows, progress.working_s, samples=samples, stage_totals=stage_totals)
            return round_of(name, timed, readings, {})

        def follow(run: RunningScript) -> Readings:
            while not (run.progress.has_connected or run.ended):
                run.wait_for(Progress)
            instruments.start()
            if isinstance(run.wait_for(FitBegins), FitBegins):
                raise self._inconsistency()
            return instruments.stop()

        def record(run: RunningScript, rounds: list[Round], warm_up: Round | None) -> RunRecord:
            remark = counted_rows(self._name, run, self._how.count).remark
            measured = Run(rounds=rounds, warm_up=warm_up, guessed=remark)
            return RunRecord(measured, built_in(measured), sightings=run.sightings, counts=counts)

        warm_up, rounds, counts = None, [], None
        if first := self._take_first():
            warm_up = round_from("The first run", first, Readings())
            its_own = [seen for seen in first.sightings if not seen.is_from_a_worker]
            counts = of_a_pass(its_own, [], warm_up.rows)
            if harness.once:
                yield [record(first, [warm_up], None)]
        for number in itertools.count(1):
            name = f"Run {number} of {self._name}"
            with harness.own_metrics.of_a_round() as own_samples:
                run = self._start(harness)
                readings = harness.within_deadline(name, partial(follow, run), instruments.poll)
            round_ = round_from(name, run, readings)
            rounds.append(round_.but(samples=round_.samples | own_samples))
            yield [record(run, rounds, warm_up)]

    def _fits(self, harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        def follow() -> RunRecord:
            if not (run := self._take_first()):
                run = self._start(harness)
                if isinstance(run.wait_for(FitBegins), Ended):
                    raise self._inconsistency()
            return self._fit(run, harness, instruments)

        records = []
        for number in itertools.count(1):
            # The script's own deadline for its fit comes first, and says more.
            patient = replace(harness, timeout_s=2 * harness.timeout_s)
            records.append(patient.within_deadline(f"Run {number} of {self._name}", follow))
            yield records

    def _fit(self, run: RunningScript, harness: Harness, instruments: Instrument) -> RunRecord:
        make_s, checkpoints = run.progress.working_s, self._stage.host.checkpoints
        place = checkpoints() if checkpoints else str(self._stage.folder / "checkpoints")
        run.order(FitOrder(pickle.dumps(place), limit_for(harness, self._how.train_s)))
        with contextlib.ExitStack() as training:
            fresh = partial(training.enter_context, harness.fresh_workers())
            monitor = FitMonitor(instruments, on_begin=fresh)

            def hear(news: News) -> None:
                if isinstance(news, FromRanks):
                    monitor.hear(news.messages)

            ended = run.wait_for(FitEnded, meanwhile=hear)
            monitor.finish()
        self._finish(run, self._stage.ending_s)
        if isinstance(ended, Ended):
            refusal = self._stage.refusal() or "What it printed is in the captured output."
            raise RaytrainError(f"The fit of {self._name} failed, and it went on. {refusal}")
        result = pickle.loads(ended.result) if ended.result else None
        durations = {"make_s": make_s, **ended.durations}
        record = record_of(monitor, monitor.logs, durations, result, self._how.train_s)
        return with_datasets(record, monitor.logs, run.sightings)

    def _steady_job(self, harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        run = self._take_first() or self._start(harness)
        flow = replace(JOB_FLOW, guessed=None if self._how.steady else _CUT)
        source = stream(partial(self._stretches, run), None, flow)
        with contextlib.closing(source(harness, instruments)) as progress:
            for records in progress:
                yield [replace(record, sightings=run.sightings) for record in records]

    def _stretches(self, run: RunningScript) -> Stretches:
        try:
            while not run.ended and (news := run.receive(0)):
                run.check(news)
                self._keep_stretch(news)
            yield from self._early_cuts()
            is_after_a_cut = False
            while isinstance(news := run.wait_for(Cut, FitBegins), Cut):
                # The cut of the first stretch may have come before we were listening.
                if news.stretch and not is_after_a_cut:
                    yield None
                is_after_a_cut = news.stretch is None
                yield news.stretch
            raise RaytrainError(
                f"{self._name} wrote no dataset that could be cut into rounds. "
                f"{JOB_FLOW.alternative}"
            )
        finally:
            self._end_job(run)

    def _keep_stretch(self, news: News) -> None:
        if isinstance(news, Cut) and news.stretch:
            self._early_stretches.append(news.stretch)

    def _early_cuts(self) -> Iterator[Stretch | None]:
        """All that the first run wrote before it proved long is its warm-up."""
        early, self._early_stretches = self._early_stretches, []
        if early:
            rows = sum(stretch.timed.rows for stretch in early)
            seconds = sum(stretch.timed.seconds for stretch in early)
            yield None
            yield replace(early[-1], timed=replace(early[0].timed, rows=rows, seconds=seconds))

    def _end_job(self, run: RunningScript) -> None:
        if not run.ended and run.progress.has_connected:
            run.order(EndJob())
            run.wait_for_exit(_FINISHING_S, lambda: run.ended is not None)
        self._finish(run, self._stage.ending_s)


def _pickled(count: jobs.Count) -> bytes | None:
    if not callable(count):
        return None
    from ray import cloudpickle

    pickled: bytes = cloudpickle.dumps(count)
    return pickled
