"""One test's measurements on both sides, and the result that they come to."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_raytrain.compare.side import OTHER, OURS, Side
from pytest_raytrain.gate.settling import Evidence
from pytest_raytrain.judging.judged import judged
from pytest_raytrain.model.accepting import Acceptance
from pytest_raytrain.model.figures import joined
from pytest_raytrain.model.findings import Apart, InputChanges, Missing
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.result import Against, Result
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
    uncompared: dict[str, str] = field(default_factory=dict)
    slower_packages: list[str] = field(default_factory=list)
    """These two are as in `Against`."""
    keep: Callable[[Result], None] = lambda _: None
    """Gets its verdict before a profile or a search for the cause, which a kill may cut short."""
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
            [result.measurement for result in results if result.measurement]
            for results in self.launches
        )
        if sides and (old := sides[OTHER].measurement) and (new := sides[OURS].measurement):
            theirs, ours = [*theirs, old], [*ours, new]
        return (joined(theirs), joined(ours)) if theirs and ours else None

    def result(self, against: Against, advice: str) -> Result:
        """`advice` is what to do if the test fails on the other side."""
        commit = against.commit
        against = against.but(
            commit=commit and short_commit(commit),
            uncompared_inputs=self.uncompared,
            slower_packages=self.slower_packages,
        )
        theirs, ours = self.launches
        remarks = [comparing.whole_runs(self.apart)] if self.apart else []
        if self.spent_budget_s and not self.can_be_judged:
            return self.blank.but(
                outcome="failed",
                verdict="inconclusive",
                note="the budget ran out",
                failure=comparing.beyond_the_budget(self.spent_budget_s, self.apart),
                against=against,
            )
        if self.spent_budget_s:
            remarks.append(comparing.unsettled(self.spent_budget_s))
        if self.has_failed or not ours:
            side = OURS if OURS in self.missing else OTHER
            missing = self.missing[side]
            return self.blank.but(
                outcome="skipped" if missing.reason in ("absent", "skipped") else "failed",
                note=comparing.missing_note(missing, is_ours=side == OURS),
                failure=comparing.missing_failure(missing, advice, is_ours=side == OURS),
                against=against,
            )
        result = ours[-1].but(
            nodeid=self.blank.nodeid,
            against=against,
            changed_inputs=inputs.listed(self.changes),
            other_packages=inputs.unpinned(self.changes),
            fits=[fit for launch in ours for fit in launch.fits],
            recoveries=[fit for launch in ours for fit in launch.recoveries],
            profile=self.profiles.get(OURS),
        )
        if not (both := self.so_far()):
            assert result.measurement
            why = comparing.missing_note(self.missing[OTHER], is_ours=False)
            return judged(result, None, result.measurement, self.rules, why)
        # Another cluster or other data is other work, since no key keeps the sides apart here.
        settings = theirs[-1].setting, result.setting
        differing = {name for name, _ in settings[OTHER].items() ^ settings[OURS].items()}
        before, now = (
            side.but(work={name: setting[name] for name in differing & setting.keys()} | side.work)
            for side, setting in zip(both, settings, strict=True)
        )
        if commit:  # A copy is no repository, and does not know its own commit.
            before = before.but(runs=[run.but(commit=commit, dirty=False) for run in before.runs])
        return judged(
            result,
            before,
            now,
            self.rules,
            profile_before=self.profiles.get(OTHER),
            remarks=remarks,
        )
