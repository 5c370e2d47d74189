"""Which stage a slowdown comes from, where the evidence singles one out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_high, variance

from pytest_raytrain.explain import stages
from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.stage_seconds import (
    ITERATOR_STAGES,
    PLANNING,
    SCHEDULING,
    STARTING,
    STEP,
)

# A stage has grown if it gained this many standard errors, and this part of what it cost.
_ERRORS = 2.5
_LEAST_GAIN = 0.05
# It is a suspect if that could explain this part of the slowdown.
_EXPLAINS = 0.3
# A second suspect with this part of the first's growth leaves the cause open.
_RIVAL = 0.5
# So does the rest of the work, if it is this part of all and grew by this part of the first's rate.
_REST, _ALIKE = 0.2, 2 / 3
# The number of tasks at once has fallen if it was this many times as large.
_FEWER = 1.2


@dataclass(frozen=True)
class Growth:
    """Seconds a row, as measured. None where that side lacks the stage."""

    stage: str
    before: float | None
    now: float
    effect: float
    """What it would add to a round's time for each row."""
    tasks: tuple[float, float] | None = None
    """How many ran at once on each side, where that fell and a row cost the same.

    They are the most, as whole numbers, if those fell too, and otherwise the means."""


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
    if PLANNING[1] not in old and PLANNING[1] in new and STARTING[1] in new:
        # That baseline counts the planning as a part of this stage.
        both = new.pop(PLANNING[1]).seconds + new[STARTING[1]].seconds
        new[STARTING[1]] = replace(new[STARTING[1]], seconds=both)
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
    # With fewer tasks at once, there are also more moments in which none runs.
    if all(growth.stage == SCHEDULING[1] for growth in found):
        narrower = _fewer_tasks(old, new)
        rival = max([_EXPLAINS * lost, *(_RIVAL * growth.effect for growth in found)])
        if narrower and narrower.effect > rival and _is_held_by_producers(now):
            most = _most_tasks(before, narrower.stage), _most_tasks(now, narrower.stage)
            return [replace(narrower, tasks=most) if most[0] > most[1] > 0 else narrower]
    found.sort(key=lambda growth: -growth.effect)
    found = [growth for growth in found if growth.effect >= _RIVAL * found[0].effect]
    return [] if len(found) == 1 and _all_grew(found[0], old, new) else found


def _is_held_by_producers(rounds: Sequence[Round]) -> bool:
    """Fewer tasks also run at once because the consumer takes less."""
    starved_s = sum(found.starved for found in stages.stages_in(rounds))
    return starved_s >= sum(round_.seconds for round_ in rounds) / 2


def _fewer_tasks(old: dict[str, stages.Cost], new: dict[str, stages.Cost]) -> Growth | None:
    """The longest of the producers' stages, if it runs on clearly fewer tasks at once."""
    names = [name for name in new if name in old and new[name].kind in ("reading", "preprocessing")]
    name = max(names, key=lambda name: new[name].seconds, default=stages.LOADER)
    if name == stages.LOADER or old[name].lanes < _FEWER * new[name].lanes:
        return None
    tasks = []
    for side in (old, new):
        whole_s = sum(
            cost.seconds for cost in side.values() if cost.kind in ("reading", "preprocessing")
        )
        tasks.append(side[name].lanes * side[name].seconds / whole_s)
    # Operators that are fused share their tasks, so each has only a part of one.
    if tasks[1] < 1 / _FEWER:
        tasks = [old[name].lanes, new[name].lanes]
    effect = old[name].seconds * (1 / tasks[1] - 1 / tasks[0])
    return Growth(name, old[name].seconds, new[name].seconds, effect, (tasks[0], tasks[1]))


def _most_tasks(rounds: Sequence[Round], stage: str) -> int:
    """It is 0 for rounds that do not say."""
    known = (round_.stages.at_once or {} for round_ in rounds if round_.stages)
    return median_high([at_once.get(stage, 0) for at_once in known] or [0])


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
