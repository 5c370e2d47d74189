"""One test's measurements on both sides, and the result that they come to."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pytest_raytrain.compare.side import OTHER, OURS, Side
from pytest_raytrain.gate.settling import Evidence
from pytest_raytrain.judging.explaining import explain_result
from pytest_raytrain.judging.judged import Judged, judge_result
from pytest_raytrain.model.accepting import Acceptance
from pytest_raytrain.model.figures import joined
from pytest_raytrain.model.findings import Apart, InputChanges, Missing
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.observed import Observed
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.result import Against, Conditions, Decision, Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import comparing, inputs
from pytest_raytrain.text import short_commit


@dataclass
class PairedTest:
    blank: Result
    """It holds only the test's names."""
    file: str
    """As both sides name it, wherever it is installed."""
    replayed: bool = False
    """Whether the other side is the code of the test's baseline."""
    accept: Acceptance | None = None
    changes: InputChanges | None = None
    """How its inputs differ on the other side, if that is known."""
    keep: Callable[["PairedTest"], None] = lambda _: None
    """It gets the test before a profile or a search for the cause, which a kill may cut short."""
    against: Against = field(default_factory=lambda: Against(name="", commit=None))
    advice: str = ""
    """The session sets these two. The advice is what to do if the test fails on the other side."""
    spent_budget_s: float | None = None
    """It is set only if the budget ran out before the test was settled."""
    kind: str | None = None
    """What it was first measured as."""
    apart: Apart | None = None
    launches: tuple[list[Result], list[Result]] = field(default_factory=lambda: ([], []))
    missing: dict[int, Missing] = field(default_factory=dict)
    profiles: dict[int, Profile | None] = field(default_factory=dict)
    """These three are by side."""
    own_rules: Rules = field(default_factory=Rules)
    repeats: bool = False
    """These two are what our side said when it was ready to measure."""
    _pairs: Iterator[int] = field(default_factory=itertools.count)

    @property
    def name(self) -> str:
        return self.blank.test

    def name_on(self, side: int) -> str:
        """Of the test that this side runs."""
        return self.name

    def opponent(self, other_side: str) -> str:
        """What to call that which it is compared with."""
        return other_side

    @property
    def rules(self) -> Rules:
        return replace(
            self.own_rules,
            side_by_side=True,
            replayed=self.replayed,
            whole_runs=bool(self.apart),
            accept=self.accept,
        )

    @property
    def has_failed(self) -> bool:
        """Whether it ends without a verdict. A test that only our side has is `new`."""
        theirs = self.missing.get(OTHER)
        return OURS in self.missing or bool(theirs and theirs.reason in ("failed", "server"))

    @property
    def settled(self) -> bool:
        theirs, ours = self.launches
        if self.has_failed or self.spent_budget_s or (self.missing and (ours or self.replayed)):
            return True
        if len(ours) != len(theirs) or not (evidence := self.evidence()):
            return False
        return evidence.launches_are_spent(len(ours)) or evidence.is_settled

    @property
    def urgency(self) -> float:
        """The test with the most gets the next turn."""
        evidence = self.evidence()
        return evidence.excess_width if evidence and evidence.has_minimum_pairs else math.inf

    @property
    def can_be_judged(self) -> bool:
        evidence = self.evidence()
        return evidence is not None and evidence.has_minimum_pairs

    def evidence(self, sides: Sequence[Side] = ()) -> Evidence | None:
        both = self.so_far(sides)
        return Evidence(*both, self.rules, self.repeats) if both else None

    def next_pair(self) -> int:
        return next(self._pairs)

    def fall_back(self, apart: Apart) -> None:
        self.apart, self.launches, self.missing = apart, ([], []), {}

    def so_far(self, sides: Sequence[Side] = ()) -> tuple[Measurement, Measurement] | None:
        """Each side's earlier launches, with what `sides` have measured in the present one."""
        theirs, ours = (
            [result.observed.measurement for result in results if result.observed.measurement]
            for results in self.launches
        )
        if sides and (old := sides[OTHER].measurement) and (new := sides[OURS].measurement):
            theirs, ours = [*theirs, old], [*ours, new]
        return (joined(theirs), joined(ours)) if theirs and ours else None

    def in_the_midst(self, sides: Sequence[Side], conditions: Conditions) -> "PairedTest":
        """Returns a copy for which the present launch has ended with the rounds so far."""
        launches = [
            [*results, self.blank.but(conditions=conditions, observed=Observed(measurement=rounds))]
            for results, rounds in zip(
                self.launches, (side.measurement for side in sides), strict=True
            )
        ]
        return replace(self, launches=(launches[OTHER], launches[OURS]))

    def judged(self) -> Judged | None:
        """Returns None for a test that has no verdict. It is for a settled test."""
        if (judged := self._judged_once) is None:
            return None
        # The profiles, and what is known of the other side, may have come after the verdict.
        observed = judged.result.observed.but(profile=self.profiles.get(OURS))
        result = judged.result.but(observed=observed, against=self._shown_against)
        return replace(judged, result=result, profile_before=self.profiles.get(OTHER))

    def without_a_verdict(self) -> Result:
        result = self.blank.but(against=self._shown_against)
        if self.spent_budget_s and not self.can_be_judged:
            return result.but(decision=Decision(verdict="inconclusive")).ended(
                outcome="failed",
                note="the budget ran out",
                failure=comparing.beyond_the_budget(self.spent_budget_s, self.apart),
            )
        side = OURS if OURS in self.missing else OTHER
        missing = self.missing[side]
        return result.ended(
            outcome="skipped" if missing.reason in ("absent", "skipped") else "failed",
            note=comparing.missing_note(missing, is_ours=side == OURS),
            failure=comparing.missing_failure(missing, self.advice, is_ours=side == OURS),
        )

    def result(self) -> Result:
        """Returns its result by the pairs alone."""
        judged = self.judged()
        return explain_result(judged) if judged else self.without_a_verdict()

    @property
    def _shown_against(self) -> Against:
        commit = self.against.commit
        return self.against.but(commit=commit and short_commit(commit))

    @cached_property
    def _judged_once(self) -> Judged | None:
        ours = self.launches[OURS]
        if self.has_failed or not ours or (self.spent_budget_s and not self.can_be_judged):
            return None
        before, now = self._comparable_sides() or (None, ours[-1].observed.measurement)
        observed = ours[-1].observed.but(
            measurement=now,
            fits=[fit for launch in ours for fit in launch.observed.fits],
            recoveries=[fit for launch in ours for fit in launch.observed.recoveries],
        )
        result = ours[-1].but(
            nodeid=self.blank.nodeid, observed=observed, changed=inputs.changed(self.changes)
        )
        judged = judge_result(result, before, self.rules)
        if before is None:
            why_absent = comparing.missing_note(self.missing[OTHER], is_ours=False)
            return replace(judged, why_absent=why_absent)
        remarks = [comparing.whole_runs(self.apart)] if self.apart else []
        if self.spent_budget_s:
            remarks.append(comparing.unsettled(self.spent_budget_s))
        return replace(judged, remarks=remarks)

    def _comparable_sides(self) -> tuple[Measurement, Measurement] | None:
        if not (both := self.so_far()):
            return None
        # Another cluster or other data is other work, since no key keeps the sides apart here.
        settings = [results[-1].conditions.setting for results in self.launches]
        differing = {name for name, _ in settings[OTHER].items() ^ settings[OURS].items()}
        before, now = (
            side.but(work={name: setting[name] for name in differing & setting.keys()} | side.work)
            for side, setting in zip(both, settings, strict=True)
        )
        if commit := self.against.commit:  # A copy is no repository, and does not know its commit.
            before = before.but(runs=[run.but(commit=commit, dirty=False) for run in before.runs])
        return before, now
