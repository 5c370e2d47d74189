"""The measuring of one test: it follows a plan, and returns what it has observed."""

import copy
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.counting.totals import with_relative_lines
from pytest_raytrain.measure.executions import executions_of
from pytest_raytrain.measure.instruments.profiler import Profiler
from pytest_raytrain.measure.loop import Harness, Source, WorkLocation, take_rounds
from pytest_raytrain.measure.metrics import with_derived
from pytest_raytrain.measure.own_metrics import OwnMetrics
from pytest_raytrain.measure.records import Fit, Measured, RunRecord
from pytest_raytrain.measure.sources import afresh_each_time
from pytest_raytrain.model.checks import agree, new_check
from pytest_raytrain.model.executions import ScriptRun
from pytest_raytrain.model.figures import counted_rounds, metric_values, rate
from pytest_raytrain.model.measurement import CONTINUOUS, Check, Measurement, Metric
from pytest_raytrain.model.observed import Observed
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.readings import counted_runs
from pytest_raytrain.process.clock import utc_now
from pytest_raytrain.text import map_strings, printable

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How to measure and when to stop. Only its maker knows of baselines and comparisons."""

    harness: Harness
    name: str = "The test"
    enough: Callable[[Measurement], bool] = lambda _: True
    """It is asked after each round or fit."""
    begin: Callable[[], bool] = lambda: True
    """It returns when the first round may begin, and says whether any is wanted."""
    in_whole_runs: bool = False
    """Whether the work must end, and warm up again, each time that `enough` is asked."""
    wants_profile: Callable[[], bool] = lambda: False
    """It is asked after the rounds, since the test's body may then close what the work needs."""
    while_profiling: Callable[[], AbstractContextManager[None]] = nullcontext
    root: Path = Path("/")
    """Files are named relative to this folder."""
    provenance: Mapping[str, object] = field(default_factory=dict)
    """These fields of each run say which code it measured, and on which processor."""


class MeasuredTest:
    def __init__(self, make_plan: Callable[[str, bool], Plan]) -> None:
        """`make_plan` gets the `kind` and `repeats` of `measure`, when the test calls that."""
        self.own_metrics = OwnMetrics()
        self._make_plan = make_plan
        self._kind: str | None = None
        self._records: list[RunRecord] = []
        self._profile: Profile | None = None
        self._script: ScriptRun | None = None
        self._checks: dict[str, Check] = {}

    def measure(
        self,
        kind: str,
        source: Source,
        unit: str,
        work: Mapping[str, Any] | None,
        *,
        repeats: bool = False,
        location: WorkLocation | None = None,
    ) -> Measured:
        """Takes rounds from the source until the plan has enough.

        A source that `repeats` gives a whole run at a time. `location` stands in for the test's
        cluster, where the work runs on another.
        """
        self._begin(kind, unit, work, repeats=repeats, location=location)
        plan, timed_source = self._plan, source
        harness = replace(plan.harness, own_metrics=self.own_metrics, unit=self._unit)
        if plan.in_whole_runs:
            timed_source = afresh_each_time(source, never_pauses=kind in CONTINUOUS)
        if plan.begin():
            self._take_timed_rounds(timed_source, harness)
        if plan.wants_profile():
            self._take_profile(source, harness)
        if not self._records:
            raise RaytrainError("The comparison does not need this measurement.")
        return self._totals()

    def take_single_run(
        self, kind: str, record: RunRecord, profile: Profile | None, script: ScriptRun
    ) -> None:
        """Takes the place of `measure` for a script that has already run."""
        self._begin(kind, "rows", None, repeats=False, location=WorkLocation())
        self._records, self._profile, self._script = [record], profile, script

    def check(self, name: str, value: object, rtol: float) -> None:
        check = new_check(name, value, rtol)
        first = self._checks.setdefault(printable(name), check)
        if not agree(first.value, check.value, check.rtol):
            raise RaytrainError(
                f"The check {name} was {first.value!r:.200} and then {check.value!r:.200} in this "
                "run, so no baseline can hold it. Seed the work, or raise its rtol."
            )

    @property
    def has_measured(self) -> bool:
        return bool(self._records)

    def observed(self) -> Observed:
        """Returns the rounds, with the samples and checks that the test has recorded since."""
        if not self._records:
            return Observed()
        counted = _counted(self._records)
        fits = [record.fit for record in counted if record.fit]
        return Observed(
            measurement=self._measurement(self._records),
            profile=self._profile,
            fits=[_details(fit) for fit in fits],
            recoveries=[_plain(record.recovery) for record in counted if record.recovery],
            executions=executions_of(counted[-1].sightings, self._plan.root),
            script=self._script,
        )

    def _begin(
        self,
        kind: str,
        unit: str,
        work: Mapping[str, Any] | None,
        *,
        repeats: bool,
        location: WorkLocation | None,
    ) -> None:
        if self._kind:
            raise RaytrainError("A test measures once. Parametrize it to measure several things.")
        self._unit, self._work = printable(str(unit)), _as_json(work)
        self._kind = kind
        plan = self._make_plan(kind, repeats)
        harness = replace(plan.harness, location=location or plan.harness.location)
        forked = harness.location.prepare_workers() or None
        provenance = {**plan.provenance, "time": utc_now(), "forked": forked}
        self._plan = replace(plan, harness=harness, provenance=provenance)

    def _take_timed_rounds(self, source: Source, harness: Harness) -> None:
        """An interrupt keeps the rounds so far. Those of work that fails are not to be reported."""
        so_far: list[RunRecord] = []

        def enough(records: list[RunRecord]) -> bool:
            so_far[:] = records
            return self._plan.enough(self._measurement(records))

        try:
            self._records = take_rounds(source, harness, enough)
        except KeyboardInterrupt:
            self._records = so_far
            raise

    def _take_profile(self, source: Source, harness: Harness) -> None:
        # The samples that the test records meanwhile are not to count.
        timed_metrics, self.own_metrics = self.own_metrics, copy.deepcopy(self.own_metrics)
        harness = replace(
            harness, own_metrics=self.own_metrics, rounds_ended=None, counts=None, show_wait=None
        )
        try:
            with self._plan.while_profiling():
                profiler = Profiler(harness.location.collector(), self._plan.root)
                records = take_rounds(source, harness, profiler.enough, profiler)
            self._profile = profiler.profile()
            # A side that runs only for its profile has no other rounds to return to the test.
            self._records = self._records or records
        except Exception as error:  # The work may not bear repeating, and the verdict stands.
            _log.warning("%s could not be profiled: %.300r", self._plan.name, error)
        finally:
            self.own_metrics = timed_metrics

    def _totals(self) -> Measured:
        now = self._measurement(self._records)
        rounds = counted_rounds(now)
        return Measured(
            rows=sum(round_.rows for round_ in rounds),
            seconds=sum(round_.seconds for round_ in rounds),
            rows_per_s=rate(rounds),
            rounds=len(rounds),
            batches=sum(round_.batches or 0 for round_ in rounds) or None,
            metrics=metric_values(now),
            fits=[record.fit for record in _counted(self._records) if record.fit],
        )

    def _measurement(self, records: list[RunRecord]) -> Measurement:
        last = _counted(records)[-1]
        runs, all_metrics = [], dict[str, Metric]()
        for record in records:
            samples = dict(record.run.samples)
            if record is last:
                for name, values in self.own_metrics.outside.items():
                    samples[name] = samples.get(name, []) + values
            run, metrics = with_derived(
                record.run.but(samples=samples, **self._plan.provenance),
                self.own_metrics.describe(record.metrics),
            )
            runs.append(run)
            all_metrics |= metrics
        if counts := records[0].counts:
            at_home = self._plan.harness.location.at_home
            counts = with_relative_lines(counts, self._plan.root, at_home)
        return Measurement(
            kind=self._kind,
            unit=self._unit,
            work=last.work | self._work,
            checks=dict(self._checks) or None,
            counts=counts,
            untimed=bool(self._plan.harness.once and self._plan.harness.counts) or None,
            metrics=all_metrics,
            runs=runs,
        )


def _counted(records: list[RunRecord]) -> list[RunRecord]:
    runs = counted_runs([record.run for record in records])
    return [record for record in records if record.run in runs]


def _details(fit: Fit) -> dict[str, Any]:
    return _plain({"timers": fit.timers, "workers": fit.workers, "restarts": fit.restarts})


def _plain(figures: dict[str, Any]) -> dict[str, Any]:
    """Ray Data's statistics may hold values that JSON lacks, such as infinity."""
    return dict(json.loads(TypeAdapter(dict[str, Any]).dump_json(figures)))


def _as_json(work: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns the work as it reads back from a baseline, where a tuple is a list."""
    try:
        text = json.dumps({**(work or {})}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise RaytrainError(f"work= must be a dict of plain JSON values: {error}.") from None
    return dict(map_strings(json.loads(text), printable))
