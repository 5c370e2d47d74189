"""A result that the gate has judged, and that has yet to be explained."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.gate.judge import Judgement, judge
from pytest_raytrain.model.measurement import UNDER_FAULTS, Measurement
from pytest_raytrain.model.profile import Profile
from pytest_raytrain.model.result import Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report.verdict import NO_BASELINE


@dataclass(frozen=True, kw_only=True)
class Judged:
    result: Result
    """Its conditions, its observations and its changes are filled in."""
    before: Measurement | None
    """It is None where no times were compared."""
    counted: Measurement | None = None
    """The counts were compared with this."""
    now: Measurement
    rules: Rules
    judgement: Judgement
    profile_before: Profile | None = None
    why_absent: str = NO_BASELINE
    """This is the note of a result that has no rounds to compare with."""
    remarks: Sequence[str] = ()
    """These whole sentences join the note and any failure."""

    @property
    def comparison(self) -> Comparison:
        return self.judgement.comparison


def judge_result(
    result: Result,
    before: Measurement | None,
    rules: Rules,
    elsewhere: Measurement | None = None,
    counted: Measurement | None = None,
) -> Judged:
    """`elsewhere` and `counted` are as `judge` takes them."""
    now = result.observed.measurement
    assert now
    judgement = judge(before, now, rules, elsewhere, counted)
    return Judged(
        result=result,
        before=None if judgement.by_counts else before,
        counted=counted or before,
        now=now,
        rules=rules,
        judgement=judgement,
    )


def wants_profile(now: Measurement, comparison: Comparison, rules: Rules, when: str) -> bool:
    """`when` is the value of --raytrain-profile. By default, a drop that fails is profiled."""
    if when == "never" or now.kind == UNDER_FAULTS or rules.counts_only:
        return False
    if when == "always":
        return True
    if comparison.verdict != "regressed" or rules.purpose == "save":
        return False
    throughput = comparison.throughput
    accepted_drop = rules.acceptance.bound if rules.acceptance else 0.0
    return -(throughput.change or 0.0) > max(throughput.tolerance, accepted_drop)
