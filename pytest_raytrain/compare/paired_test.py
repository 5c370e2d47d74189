"""What both sides have given for one test, and the result that this comes to."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import ClassVar

from pytest_raytrain.compare.protocol import Died, Done, Ready, SetUp
from pytest_raytrain.compare.side import Side
from pytest_raytrain.gate.settling import Evidence
from pytest_raytrain.judging.explaining import explain_unjudged
from pytest_raytrain.judging.judged import Judged, judge_result
from pytest_raytrain.judging.replayed import against_a_ref
from pytest_raytrain.model.accepting import Acceptance
from pytest_raytrain.model.figures import joined
from pytest_raytrain.model.findings import Conflict, InputChanges, Missing, MissingReason
from pytest_raytrain.model.measurement import CONTINUOUS, Measurement, Samples
from pytest_raytrain.model.observed import Observed
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.result import Against, Decision, Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import comparing, inputs

Keep = Callable[[str, Callable[[], Result]], None]
"""It gets a test's id, and a function that makes the result which the test has so far."""


@dataclass
class SideRecord:
    """What one side has given for a test."""

    launches: list[Result] = field(default_factory=list)
    missing: Missing | None = None
    profile: Profile | None = None

    @property
    def measurements(self) -> list[Measurement]:
        return [part for launch in self.launches if (part := launch.observed.measurement)]


@dataclass(eq=False)
class PairedTest:
    evidence_type: ClassVar[type[Evidence]] = Evidence

    blank: Result
    """This result holds only the test's names."""
    file: str
    replayed: bool = False
    """Whether the other side is the code of the test's baseline."""
    rival: str | None = None
    """The other side runs this test in its place."""
    accept: Acceptance | None = None
    counts_only: bool = False
    """Each side then does the work once, by itself."""
    changes: InputChanges | None = None
    keep: Keep = lambda _nodeid, _make_result: None
    """It is called before a profile or a search for the cause, which a kill may cut short."""
    kind: str | None = None
    """The test was first measured as this kind of work."""
    conflict: Conflict | None = None
    """The sides take turns in whole runs, for this reason."""

    # The session fills in the rest.
    against: Against = field(default_factory=lambda: Against(name="", commit=None))
    their_commit: str | None = None
    theirs: SideRecord = field(default_factory=SideRecord)
    ours: SideRecord = field(default_factory=SideRecord)
    ready: Ready | None = None
    """Our side said this when it was first about to measure."""
    is_profiled: bool = False
    interrupted: Measurement | None = None
    """Our side had measured this in a launch that did not end."""
    spent_budget_s: float | None = None
    """It is set only if the budget ran out before the test was settled."""
    pair_numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def name(self) -> str:
        return self.blank.test

    @property
    def rules(self) -> Rules:
        return replace(
            (self.ready and self.ready.conditions.rules) or Rules(),
            side_by_side=True,
            replayed=self.replayed,
            whole_runs=bool(self.conflict),
            accept=self.accept,
        )

    @property
    def missing(self) -> Missing | None:
        return self.ours.missing or self.theirs.missing

    @property
    def has_failed(self) -> bool:
        """Whether it ends without a verdict. A test that only our side has is `new`."""
        missing = self.missing
        return missing is not None and (missing.is_ours or missing.reason in ("failed", "server"))

    @property
    def is_settled(self) -> bool:
        launches = len(self.ours.launches)
        if self.has_failed or self.spent_budget_s or (self.missing and (launches or self.replayed)):
            return True
        if launches != len(self.theirs.launches) or not (evidence := self.evidence()):
            return False
        return evidence.launches_are_spent(launches) or evidence.is_settled

    @property
    def urgency(self) -> float:
        """The most urgent test is the first of the next launch."""
        evidence = self.evidence()
        return evidence.excess_width if evidence and evidence.has_minimum_pairs else math.inf

    def name_on(self, side: Side) -> str:
        return self.name if side.is_ours else self.rival or self.name

    def record_of(self, side: Side) -> SideRecord:
        return self.ours if side.is_ours else self.theirs

    def look_for_on(self, side: Side) -> bool:
        """Returns whether that side has collected the test, and notes the reason if it has not."""
        if self.name_on(side) in side.collected.tests:
            return True
        errors = [
            error
            for place, error in side.collected.errors.items()
            if PurePath(self.file).is_relative_to(place)
        ]
        is_new = not (side.is_ours or errors or self.theirs.launches)
        self._note_missing(side, "absent" if is_new else "failed", "\n".join(errors))
        return False

    def set_up_on(self, side: Side, limit_s: float) -> None:
        side.call(SetUp(test=self.name_on(side), kind=self.kind))
        side.run_until(side.has_answered, limit_s)
        if side.ready:
            self.kind = self.kind or side.ready.kind
        if side.is_ours:
            self.ready = self.ready or side.ready

    def add_outcome(self, side: Side) -> None:
        """Records how the test ended on a side that has finished it, or has died."""
        uncompared = self.against.uncompared_inputs | side.process.uncompared()
        self.against = self.against.but(uncompared_inputs=uncompared)
        record, message = self.record_of(side), side.last
        if isinstance(message, Died):
            if message.server:
                self._note_missing(side, "server", message.server)
            else:
                ending = comparing.ending(message.status, message.log)
                self._note_missing(side, "failed", f"During this test, pytest {ending}")
            return
        assert isinstance(message, Done)
        result = message.result
        if result and result.ending.outcome == "passed" and result.observed.measurement:
            if not self.conflict:
                result = _without_suspended_timings(result, message.own_timings)
            record.launches.append(result)
            record.profile = result.observed.profile or record.profile
        elif result and result.ending.outcome == "skipped" and not record.launches:
            self._note_missing(side, "skipped", result.ending.note or "")
        else:
            self._note_missing(side, "failed", message.traceback)

    def fall_back(self, conflict: Conflict) -> None:
        """Starts the test again, in whole runs."""
        self.conflict, self.is_profiled = conflict, False
        self.theirs, self.ours = SideRecord(), SideRecord()

    def evidence(self, sides: Sequence[Side] = ()) -> Evidence | None:
        """Returns the earlier launches, with what the other side and ours have measured in this."""
        theirs, ours = self.theirs.measurements, self.ours.measurements
        if sides and (before := sides[0].measurement) and (now := sides[1].measurement):
            theirs, ours = [*theirs, before], [*ours, now]
        if not (theirs and ours):
            return None
        repeats = bool(self.ready and self.ready.repeats)
        return self.evidence_type(joined(theirs), joined(ours), self.rules, repeats)

    def keep_so_far(self, sides: Sequence[Side] = ()) -> None:
        """Keeps the result that the test would have if the present launch ended now."""
        test = self
        if sides:
            test = replace(self, theirs=replace(self.theirs), ours=replace(self.ours))
        for side in sides:
            assert self.ready
            observed = Observed(measurement=side.measurement)
            launch = self.blank.but(conditions=self.ready.conditions, observed=observed)
            test.record_of(side).launches = [*self.record_of(side).launches, launch]
        self.keep(self.blank.nodeid, test.result)

    def unjudged(self) -> Result | None:
        """Returns our side's rounds so far, which get no verdict before the test is settled."""
        parts = [part for part in (*self.ours.measurements, self.interrupted) if part]
        if not (parts and self.ready):
            return None
        observed = Observed(measurement=joined(parts))
        return explain_unjudged(self.blank.but(conditions=self.ready.conditions, observed=observed))

    def judged(self) -> Judged | None:
        """Returns what the gate makes of a settled test, or None if that has no verdict."""
        if (judged := self._judged_once) is None:
            return None
        # The profiles, and what is known of the other side, may have come after the verdict.
        observed = judged.result.observed.but(profile=self.ours.profile)
        result = judged.result.but(observed=observed, against=self.against)
        return replace(judged, result=result, profile_before=self.theirs.profile)

    def result(self) -> Result:
        if judged := self.judged():
            return against_a_ref(judged)
        result = self.blank.but(against=self.against)
        if self.spent_budget_s:
            return result.but(decision=Decision(verdict="inconclusive")).ended(
                outcome="failed",
                note="the budget ran out",
                failure=comparing.beyond_the_budget(self.spent_budget_s, self.conflict),
            )
        assert self.missing
        return result.ended(
            outcome="skipped" if self.missing.reason in ("absent", "skipped") else "failed",
            note=comparing.missing_note(self.missing),
            failure=comparing.missing_failure(self.missing),
        )

    @cached_property
    def _judged_once(self) -> Judged | None:
        launches, evidence = self.ours.launches, self.evidence()
        is_cut_short = self.spent_budget_s and not (evidence and evidence.has_minimum_pairs)
        if self.has_failed or not launches or is_cut_short:
            return None
        before, now = None, launches[-1].observed.measurement
        if evidence:
            before = self._with_differing_setting(evidence.before, self.theirs, self.ours)
            now = self._with_differing_setting(evidence.now, self.ours, self.theirs)
        if before and self.their_commit:  # A copy is no repository, and does not know its commit.
            runs = [run.but(commit=self.their_commit, dirty=False) for run in before.runs]
            before = before.but(runs=runs)
        observed = launches[-1].observed.but(
            measurement=now,
            fits=[fit for launch in launches for fit in launch.observed.fits],
            recoveries=[fit for launch in launches for fit in launch.observed.recoveries],
        )
        result = launches[-1].but(
            nodeid=self.blank.nodeid, observed=observed, changed=inputs.changed(self.changes)
        )
        judged = judge_result(result, before, self.rules)
        if self.missing:
            return replace(judged, why_absent=comparing.missing_note(self.missing))
        remarks = [comparing.whole_runs(self.conflict)] if self.conflict else []
        if self.spent_budget_s:
            remarks.append(comparing.unsettled(self.spent_budget_s))
        return replace(judged, remarks=remarks)

    @staticmethod
    def _with_differing_setting(
        measurement: Measurement, record: SideRecord, opposite: SideRecord
    ) -> Measurement:
        """Another cluster or other data is other work, since no key keeps the sides apart here."""
        setting, unlike = (side.launches[-1].conditions.setting for side in (record, opposite))
        differing = {name: value for name, value in setting.items() if unlike.get(name) != value}
        return measurement.but(work=differing | measurement.work)

    def _note_missing(self, side: Side, reason: MissingReason, detail: str) -> None:
        self.record_of(side).missing = Missing(
            reason=reason, side=side.name, is_ours=side.is_ours, detail=detail, advice=side.advice
        )


def _without_suspended_timings(result: Result, own_timings: set[str]) -> Result:
    """The test's own clock counted the other side's turns, except within a whole round."""
    now = result.observed.measurement
    assert now

    def without_timings(samples: Samples) -> Samples:
        return {name: values for name, values in samples.items() if name not in own_timings}

    has_unbroken_rounds = now.kind not in CONTINUOUS and not now.of_fits
    runs = []
    for run in now.runs:
        rounds = [
            round_
            if has_unbroken_rounds and not round_.sliced
            else round_.but(samples=without_timings(round_.samples))
            for round_ in run.rounds
        ]
        runs.append(run.but(rounds=rounds, samples=without_timings(run.samples)))
    return result.but(observed=result.observed.but(measurement=now.but(runs=runs)))
