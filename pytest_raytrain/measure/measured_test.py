"""One measured test, from its baseline through its rounds to its result."""

import copy
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import stopping
from pytest_raytrain.gate.comparison import detectable_drop
from pytest_raytrain.judging.judged import judged, wants_profile, with_figures
from pytest_raytrain.measure.executions import executions_of
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.measure.instruments.profiler import Profiler
from pytest_raytrain.measure.loop import Harness, Source, WorkLocation, take_rounds
from pytest_raytrain.measure.metrics import with_derived
from pytest_raytrain.measure.own_metrics import OwnMetrics
from pytest_raytrain.measure.records import Measured, RunRecord
from pytest_raytrain.measure.sources import afresh_each_time
from pytest_raytrain.model.checks import agree, new_check
from pytest_raytrain.model.executions import ScriptRun
from pytest_raytrain.model.figures import rate, with_inputs
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.measurement import (
    BENCHMARK,
    CONTINUOUS,
    UNDER_FAULTS,
    Check,
    Inputs,
    Measurement,
    Metric,
)
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.readings import counted_runs, was_quiet
from pytest_raytrain.model.result import Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.process.clock import utc_now
from pytest_raytrain.report import inputs
from pytest_raytrain.report.verdict import NO_BASELINE, about_a_save, with_remarks
from pytest_raytrain.results.baselines import Baselines
from pytest_raytrain.text import map_strings, number, printable

_log = logging.getLogger(__name__)


class Partner(Protocol):
    """The comparison in which this run takes turns with another."""

    expected_kind: str | None
    """What the comparison has measured this test as so far."""
    whole_turns: bool
    """Whether nothing may run between this side's turns."""

    def join(self, result: Result, kind: str, *, repeats: bool) -> bool:
        """Waits for the first turn, if there is one. Work that `repeats` gives a run a turn."""

    def rounds_ended(self, count: int, readings: Readings) -> Readings:
        """Labels them with their turn."""

    def enough(self, now: Measurement) -> bool:
        """Waits for the next turn, unless the work is a stream."""

    def wants_profile(self) -> bool: ...


@dataclass(frozen=True)
class Profiling:
    when: str = "never"
    """The value of --raytrain-profile."""
    root: Path = Path("/")
    """What files are named relative to."""
    untimed: Callable[[], AbstractContextManager[None]] = nullcontext
    """Lifts the test's own time limit."""
    keep: Callable[[Result], None] = lambda _: None
    """Gets the result so far before a profile, during which the run may be killed."""


@dataclass(frozen=True)
class Conditions:
    """Known once the test begins to measure, and fixed from then on."""

    place: Mapping[str, object]
    """The fields of the result that say where it runs, its key among them."""
    rules: Rules
    harness: Harness
    provenance: Mapping[str, object]
    """The fields of a run that say which code it measures."""
    partner: Partner | None = None
    profiling: Profiling = Profiling()
    same_inputs: bool = False
    """Whether the inputs that the test has reached so far are its baseline's."""


class MeasuredTest:
    def __init__(
        self,
        blank: Result,
        baselines: Baselines | None,
        conditions: Callable[[str], Conditions],
        show: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`conditions` gets the kind of measurement, and `show` a passing note on the progress."""
        self.result = blank
        self.own_metrics = OwnMetrics()
        self.remarks_on_a_save: list[str] = []
        self._baselines = baselines
        self._conditions = conditions
        self._show = show
        self._before: Measurement | None = None
        self._about: dict[str, Any] = {}
        self._records: list[RunRecord] = []
        self._profile: Profile | None = None
        self._checks: dict[str, Check] = {}

    def measure(
        self,
        kind: str,
        source: Source,
        unit: str,
        work: Mapping[str, Any] | None,
        stop: Callable[[Measurement | None, Measurement, Rules], bool] = stopping.enough,
        location: WorkLocation | None = None,
    ) -> Measured:
        """`location` stands in for the test's cluster, where the work runs on another."""
        given = self._begin(kind, unit, work, location)
        if not given.harness.once:
            # Before the first round, so that a damaged baseline costs no measuring.
            self._before = self._baselines.load(self.result.key) if self._baselines else None
            self._show("warming up")
        partner, least = given.partner, given.rules.min_rounds
        harness = replace(
            given.harness, own_metrics=self.own_metrics, min_rounds=least, unit=self._about["unit"]
        )
        repeats = kind == UNDER_FAULTS or stop is stopping.enough_repeats
        by_turns = source
        if partner and partner.whole_turns and not repeats and kind != BENCHMARK:
            by_turns, repeats = afresh_each_time(source, never_pauses=kind in CONTINUOUS), True
        expected = replace(given.rules, same_inputs=given.same_inputs)

        def enough(records: list[RunRecord]) -> bool:
            now = self._measurement(records)
            self._show(_progress(now))
            return partner.enough(now) if partner else stop(self._before, now, expected)

        if partner is None:
            self._records = take_rounds(source, harness, enough)
        elif partner.join(self.result, kind, repeats=repeats):
            in_turns = replace(harness, rounds_ended=partner.rounds_ended)
            self._records = take_rounds(by_turns, in_turns, enough)
        if partner.wants_profile() if partner else self._wants_profile(kind, given):
            self._take_profile(source, harness, given.profiling)
        if not self._records:
            raise RaytrainError("The comparison does not need this measurement.")
        totals = with_figures(self.result, self._measurement(self._records))
        names = ("rows", "seconds", "rows_per_s", "rounds", "batches")
        return Measured(
            **{name: getattr(totals, name) for name in names},
            metrics={name: metric.value for name, metric in totals.metrics.items()},
            fits=[one.fit for one in _counted(self._records) if one.fit],
        )

    def take_single_run(
        self, kind: str, record: RunRecord, profile: Profile | None, script: ScriptRun
    ) -> None:
        """In place of `measure`, for a script that has already run."""
        self._begin(kind, "rows", None, WorkLocation())
        self._records, self._profile = [record], profile
        self.result = self.result.but(script=script)

    def _begin(
        self, kind: str, unit: str, work: Mapping[str, Any] | None, location: WorkLocation | None
    ) -> Conditions:
        if self._about:
            raise RaytrainError("A test measures once. Parametrize it to measure several things.")
        self._about = {"kind": kind, "unit": printable(str(unit)), "work": _as_json(work)}
        given = self._conditions(kind)
        if location:
            given = replace(given, harness=replace(given.harness, location=location))
        self._root = given.profiling.root
        self.result = self.result.but(**given.place, rules=given.rules)
        processor = self.result.machine.facts.get("cpu") if self.result.machine else None
        self._stamp = {**given.provenance, "processor": processor, "time": utc_now()}
        self._stamp["forked"] = given.harness.location.prepare_workers() or None
        return given

    def check(self, name: str, value: object, rtol: float) -> None:
        check = new_check(name, value, rtol)
        first = self._checks.setdefault(printable(name), check)
        if not agree(first.value, check.value, check.rtol):
            raise RaytrainError(
                f"The check {name} was {first.value!r:.200} and then {check.value!r:.200} in this "
                "run, so no baseline can hold it. Seed the work, or raise its rtol."
            )

    @property
    def measurement(self) -> Measurement | None:
        """With the samples that the test has recorded since."""
        return self._measurement(self._records) if self._records else None

    def conclude(self) -> None:
        """Fills in the figures, once the test's body has run."""
        self._show("")
        if (now := self.measurement) is None:
            return
        counted = _counted(self._records)
        fits = [one.fit for one in counted if one.fit]
        self.result = with_figures(self.result, now).but(
            fits=[{"timers": f.timers, "workers": f.workers, "restarts": f.restarts} for f in fits],
            recoveries=[one.recovery for one in counted if one.recovery],
            profile=self._profile,
            executions=executions_of(counted[-1].sightings, self._root),
        )

    def note_inputs(self, recorded: Inputs) -> None:
        assert self.result.measurement
        self.result = self.result.but(measurement=with_inputs(self.result.measurement, recorded))

    def judge(
        self,
        changes: InputChanges | None,
        same: str = "",
        remarks: Sequence[str] = (),
        elsewhere: Measurement | None = None,
    ) -> None:
        """Where the gate fails it, `result.failure` says why.

        `same` is its note if it has only its inputs to go by. `elsewhere` is its baseline, if that
        has its setting and another machine class.
        """
        changed = inputs.listed(changes)
        result = self.result.but(changed_inputs=changed, other_packages=inputs.unpinned(changes))
        assert result.rules
        assert result.measurement
        rules, why_absent = replace(result.rules, same_inputs=changed == []), same
        if self._baselines and not (self._before or rules.same_inputs):
            why = self._baselines.why_absent(result.key)
            why_absent = f"{NO_BASELINE}; {why}" if why else NO_BASELINE
        now = result.measurement
        self.result = judged(
            result, self._before, now, rules, why_absent, remarks=remarks, elsewhere=elsewhere
        )

    def save(self) -> None:
        """If the rules ask for that, and the gate has passed it."""
        result = self.result
        rules, now = result.rules, result.measurement
        if not (rules and rules.saving and now and result.verdict) or result.failure:
            return
        assert self._baselines
        extend = rules.purpose == "extend"
        stored = self._baselines.save(result.key, now, extend=extend)
        drop, tolerance = detectable_drop(stored, rules)
        about = about_a_save(now, drop, tolerance, self._before)
        self.result = result.but(
            saved="extended" if extend and self._before else "saved",
            detectable_drop=drop,
            note=with_remarks(about, self.remarks_on_a_save),
        )

    def _wants_profile(self, kind: str, given: Conditions) -> bool:
        """It is asked before the verdict, since the test's body may close what the work needs."""
        # pytest-benchmark would add further calls to its statistics.
        if given.profiling.when == "never" or given.harness.once or kind == BENCHMARK:
            return False
        so_far = judged(self.result, self._before, self._measurement(self._records), given.rules)
        if is_wanted := wants_profile(so_far, given.profiling.when):
            given.profiling.keep(so_far)
        return is_wanted

    def _take_profile(self, source: Source, harness: Harness, profiling: Profiling) -> None:
        self._show("profiling")
        # The samples that the test records meanwhile are not to count.
        harness = replace(harness, own_metrics=copy.deepcopy(self.own_metrics))
        timed, self.own_metrics = self.own_metrics, harness.own_metrics
        try:
            with profiling.untimed():
                profiler = Profiler(harness.location.collector(), profiling.root)
                records = take_rounds(source, harness, profiler.enough, profiler)
            self._profile = profiler.profile()
            # A side that runs only for its profile has no other rounds to return to the test.
            self._records = self._records or records
        except Exception as error:  # The work may not bear repeating, and the verdict stands.
            _log.warning("%s could not be profiled: %.300r", self.result.test, error)
        finally:
            self.own_metrics = timed

    def _measurement(self, records: list[RunRecord]) -> Measurement:
        outside, last = self.own_metrics.outside, _counted(records)[-1]
        runs, known = [], dict[str, Metric]()
        for record in records:
            metrics, samples = self.own_metrics.describe(record.metrics), dict(record.run.samples)
            if record is last:
                samples |= {name: samples.get(name, []) + own for name, own in outside.items()}
            run, metrics = with_derived(record.run.but(samples=samples, **self._stamp), metrics)
            runs.append(run)
            known |= metrics
        work = last.work | self._about["work"]
        about: dict[str, Any] = self._about | {"work": work, "checks": dict(self._checks) or None}
        return Measurement(**about, metrics=known, runs=runs)


def _counted(records: list[RunRecord]) -> list[RunRecord]:
    runs = counted_runs([one.run for one in records])
    return [one for one in records if one.run in runs]


def _progress(now: Measurement) -> str:
    last, name = now.runs[-1], f"fit {len(now.runs)}"
    if not now.of_fits:
        last, name = last.but(rounds=last.rounds[-1:]), f"round {len(last.rounds)}"
    remark = "" if was_quiet(last) else ", disturbed"
    return f"{name}: {number(rate(last.rounds))} {now.unit}/s{remark}"


def _as_json(work: Mapping[str, Any] | None) -> dict[str, Any]:
    """As it will read back from a baseline, so that a tuple equals its stored list."""
    try:
        text = json.dumps({**(work or {})}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise RaytrainError(f"work= must be a dict of plain JSON values: {error}.") from None
    return dict(map_strings(json.loads(text), printable))
