"""Which stage a slowdown comes from, where the evidence singles one out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from pytest_raytrain.explain import stages
from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.stage_seconds import ITERATOR_STAGES, STEP

# A stage has grown if it gained this many standard errors, and this part of what it cost.
_ERRORS = 2.5
_LEAST_GAIN = 0.05
# It is a suspect if that could explain this part of the slowdown.
_EXPLAINS = 0.3
# A second suspect with this part of the first's growth leaves the cause open.
_RIVAL = 0.5
# So does the rest of the work, if it is this part of all and grew by this part of the first's rate.
_REST, _ALIKE = 0.2, 2 / 3


@dataclass(frozen=True)
class Growth:
    """Seconds a row, as measured. None where that side lacks the stage."""

    stage: str
    before: float | None
    now: float
    effect: float
    """What it would add to a round's time for each row."""


def suspects(before: Sequence[Round], now: Sequence[Round], slowdown: float) -> list[Growth] | None:
    """Those that grew enough to explain it, the largest first; None if there are no stages.

    One alone is the cause. `slowdown` is the machine's own, in log units.
    """
    old, new = stages.mean_costs(before), stages.mean_costs(now)
    if not old or not new:
        return None
    if all(one.stages is None or one.stages.start_up is None for one in before):
        # These are new only because that baseline did not time them.
        new = {name: cost for name, cost in new.items() if name in old or cost.kind != "start-up"}
    # A stage that sleeps does not follow the machine, so only a slower machine is allowed for.
    credit = math.exp(-max(0.0, slowdown))
    lost = credit / rate(now) - 1 / rate(before)
    # A stage under a new name, such as a renamed function, takes over what the gone ones cost.
    gone = sum(cost.seconds for name, cost in old.items() if name not in new)
    iterating = sum(
        credit * new[name].seconds - old[name].seconds
        for name in ITERATOR_STAGES
        if name in old and name in new
    )
    found = []
    for name, cost in new.items():
        was = old[name].seconds if name in old else gone
        gain = credit * cost.seconds - was
        if name == STEP[1] and gain < iterating:
            # The step waits for the GIL while the iterator's threads work, and frees their batches.
            continue
        error = math.sqrt(_variance(before, name) + _variance(now, name))
        if gain > max(_ERRORS * error, _LEAST_GAIN * was) and gain / cost.lanes > _EXPLAINS * lost:
            found.append(
                Growth(name, was if name in old else None, cost.seconds, gain / cost.lanes)
            )
    found.sort(key=lambda growth: -growth.effect)
    found = [growth for growth in found if growth.effect >= _RIVAL * found[0].effect]
    return [] if len(found) == 1 and _all_grew(found[0], old, new) else found


def _variance(rounds: Sequence[Round], name: str) -> float:
    known = [found for found in map(stages.costs, rounds) if found]
    values = [found[name].seconds if name in found else 0.0 for found in known]
    # A few rounds may agree by chance, so each is taken to vary by 3% at least.
    least = (0.03 * fmean(values)) ** 2
    return max(least, variance(values) if len(values) > 1 else 0.0) / len(values)


def _all_grew(first: Growth, old: dict[str, stages.Cost], new: dict[str, stages.Cost]) -> bool:
    """Then the largest stage grew most only by being the largest."""
    if not first.before:
        return False
    was, is_ = (
        sum(cost.seconds for name, cost in side.items() if name != first.stage)
        for side in (old, new)
    )
    return was > _REST * (was + first.before) and (
        is_ / was - 1 > _ALIKE * (first.now / first.before - 1)
    )
