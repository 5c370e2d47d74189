"""When a baseline's code is replayed beside the working tree, and whether that is believed."""

from dataclasses import dataclass
from typing import Literal

from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison, compare
from pytest_raytrain.gate.counts import has_other_library
from pytest_raytrain.gate.judge import Judgement
from pytest_raytrain.model.counts import COUNTS
from pytest_raytrain.model.figures import by_itself
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.measurement import DEATHS, Measurement
from pytest_raytrain.model.rules import Rules


@dataclass(frozen=True)
class SecondOpinion:
    stored: Comparison
    replayed: Comparison
    objection: Literal["unreproduced", "unrefuted"] | None
    """Why the stored verdict stands: the old side did not give its stored figures, or the replay
    leaves room for the stored drop. Without one, the replay decides."""
    reproduction: Comparison | None
    """The old side against its own stored rounds, where this machine class has any."""
    unreproduced: str | None = None
    """The metric that the old side did not reproduce. None stands for throughput."""


def is_wanted(judgement: Judgement, rules: Rules, mode: str, *, had_rounds: bool) -> bool:
    """Returns whether to replay. A baseline of another class or cluster had no rounds to offer."""
    has_deaths = not judgement.comparison.metrics.keys().isdisjoint(DEATHS)
    # None of these is a matter of the machine's noise, so a second opinion could only hide it.
    if judgement.comparison.differences or judgement.broken_limits or has_deaths:
        return False
    if rules.same_inputs:
        return mode == "always"
    verdicts = {change.verdict for change in judgement.comparison.changes.values()}
    unsettled = not verdicts.isdisjoint({"regressed", "inconclusive", "improved"})
    return mode == "always" or not had_rounds or (unsettled and not judgement.accepted)


def may_be_the_library(
    judgement: Judgement,
    before: Measurement | None,
    now: Measurement,
    changes: InputChanges | None,
) -> bool:
    """Returns whether all the counts that fail may have grown with a package that nobody pinned.

    Only then are they replayed, since a test never fails for another machine's packages.
    """
    pinned = {package.name for package in changes.pinned} if changes else set()
    if not (before and judgement.refused_counts) or judgement.refused or judgement.broken_limits:
        return False
    return all(
        has_other_library(name, before, now) and COUNTS[name].library not in pinned
        for name in judgement.refused_counts
    )


def weigh(
    saved: Measurement | None,
    now: Measurement,
    replayed: Comparison,
    old_side: Measurement,
    rules: Rules,
) -> SecondOpinion:
    """Weighs what the `saved` rounds say of `now` against the pairs of the replay's `old_side`."""
    # The replay must also answer for a drop that the baseline's inputs alone would have excused.
    stored = compare(saved, now, rules)
    if saved is None:
        return SecondOpinion(stored, replayed, None, None)
    reproduction = compare(saved, by_itself(old_side) or old_side, rules)
    # Where both show a drop, the pairs tell its size and its line better, whatever else has slowed.
    if stored.verdict == replayed.verdict == "regressed":
        return SecondOpinion(stored, replayed, None, reproduction)
    doubted = [name for name, change in stored.changes.items() if change.verdict != "ok"]
    # If both sides lost their speed to something that they share, the replay would clear the drop.
    for name in dict.fromkeys([None, *doubted]):
        if name in reproduction.changes and reproduction.changes[name].is_beyond_the_machine:
            return SecondOpinion(stored, replayed, "unreproduced", reproduction, name)
    # Without this, a replay that is too noisy to show anything would overrule a clear drop.
    refuted = replayed.verdict in ("regressed", "changed") or all(
        _refutes(replayed.changes.get(name), change)
        for name, change in stored.changes.items()
        if change.verdict == "regressed"
    )
    return SecondOpinion(stored, replayed, None if refuted else "unrefuted", reproduction)


def _refutes(replayed: Change | None, stored: Change) -> bool:
    if replayed is None or replayed.verdict == "new":
        return False
    if replayed.verdict != "inconclusive":
        return True
    if replayed.interval is None or stored.change is None or replayed.beyond_tolerance:
        return False
    return replayed.interval[0] > (stored.halved or stored.change)
