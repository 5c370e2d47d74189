"""Compares the counts of two measurements, which may come from any two machines."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pytest_raytrain.model.counts import COUNTS, NEGLIGIBLE, OPERATOR_ROWS, TENSOR_FLOPS, TOLERANCE
from pytest_raytrain.model.measurement import Count, CountPlace, Measurement
from pytest_raytrain.model.rules import Gate, Rules

# Where only a sample of unlike steps was counted, a growth must be this many standard errors.
_STANDARD_ERRORS = 3
# Later places only pass on what an earlier one has added, so the first of this growth is named.
_AS_MUCH = 0.8


class PlaceChange(NamedTuple):
    name: str
    line: str | None
    before: float | None
    """It is None where the baseline has no figure for the place."""
    now: float


@dataclass(frozen=True, kw_only=True)
class CountChange:
    before: float
    now: float
    tolerance: float
    place: PlaceChange | None
    is_sure: bool
    """Whether the change is beyond what the choice of counted steps explains."""
    has_regressed: bool

    @property
    def growth(self) -> float:
        return self.now / self.before - 1 if self.before else math.inf if self.now else 0.0


def gates_of_counts(rules: Rules, now: Measurement) -> dict[str, Gate]:
    """A test's own metric keeps its gate, even if it has the name of a count."""
    names = COUNTS.keys() - now.metrics.keys()
    return {name: gate for name, gate in rules.metrics.items() if name in names}


def compare_counts(before: Measurement, now: Measurement, rules: Rules) -> dict[str, CountChange]:
    """Returns the change of each count that both have, and that can be compared."""
    gates, changes = gates_of_counts(rules, now), {}
    for name in COUNTS:
        old, new = (before.counts or {}).get(name), (now.counts or {}).get(name)
        # torch has no formula for some fused operations, so that no FLOPs may mean any number.
        if old and new and old.only_with == new.only_with and (old.value or name != TENSOR_FLOPS):
            may_fail = not (rules.same_inputs and has_other_library(name, before, now))
            changes[name] = _change(name, old, new, gates.get(name), may_fail=may_fail)
    return changes


def needs_a_second_pass(
    before: Measurement | None, rules: Rules, first_pass: Mapping[str, Count]
) -> bool:
    """Returns whether it could matter that a first pass has also done what is done only once."""
    if rules.saving or not COUNTS.keys().isdisjoint(rules.metrics):
        return True
    stored = (before and before.counts) or {}
    return any(
        count.value > (1 + NEGLIGIBLE) * stored[name].value
        for name, count in first_pass.items()
        if name in stored
    )


def has_other_library(name: str, before: Measurement, now: Measurement) -> bool:
    """Returns whether the two had different builds of the library that does the counted work."""
    runs = before.runs[-1], now.runs[-1]
    return len({(run.versions.get(COUNTS[name].library), run.architecture) for run in runs}) > 1


def _change(name: str, old: Count, new: Count, gate: Gate | None, *, may_fail: bool) -> CountChange:
    if name == OPERATOR_ROWS:
        old, new = _with_shared_places(old, new), _with_shared_places(new, old)
    tolerance = TOLERANCE if gate is None or gate.tolerance is None else gate.tolerance
    gain = new.value - old.value
    is_sure = abs(gain) > _STANDARD_ERRORS * math.hypot(old.error or 0.0, new.error or 0.0)
    costs_something = gate is not None or gain * new.rows >= COUNTS[name].least_cost
    # A baseline keeps six digits, and a growth by just the tolerance is not to depend on those.
    is_beyond = gain > 0 and new.value * (1 + 1e-5) >= old.value * (1 + tolerance)
    return CountChange(
        before=old.value,
        now=new.value,
        tolerance=tolerance,
        place=_changed_place(old, new),
        is_sure=is_sure,
        has_regressed=may_fail and is_sure and costs_something and is_beyond,
    )


def _with_shared_places(count: Count, other: Count) -> Count:
    """Splitting a function in two passes its rows through one more operator, and adds no work."""
    places: dict[str, CountPlace] = {}
    others = _by_function(other)
    for function, own in _by_function(count).items():
        if len(own) == len(others[function]):
            places |= own
        elif others[function]:  # Their numbers no longer say which of them is which.
            places[function] = max(own.values(), key=lambda place: place.value)
    return count.but(value=float(sum(place.value for place in places.values())), places=places)


def _by_function(count: Count) -> defaultdict[str, dict[str, CountPlace]]:
    """Steps whose functions have one name, as all lambdas do, are numbered."""
    grouped: defaultdict[str, dict[str, CountPlace]] = defaultdict(dict)
    for name, place in count.places.items():
        grouped[name.partition(" #")[0]][name] = place
    return grouped


def _changed_place(old: Count, new: Count) -> PlaceChange | None:
    """Returns the place that has moved furthest in the direction of the total."""
    places = []
    for name, place in (old.places | new.places).items():
        before, now = old.places.get(name), new.places.get(name)
        line = place.line if now else None
        places.append(
            PlaceChange(name, line, before.value if before else None, now.value if now else 0.0)
        )
    direction = 1 if new.value > old.value else -1
    moves = [direction * (place.now - (place.before or 0.0)) for place in places]
    if new.value == old.value or max(moves, default=0) <= 0:
        return None
    enough = _AS_MUCH * max(moves)
    return next(place for place, move in zip(places, moves, strict=True) if move >= enough)
