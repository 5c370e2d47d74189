"""Which stage a slowdown comes from, where the evidence singles one out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_high, variance

from pytest_raytrain.explain.stages import LOADER, PRODUCERS, Cost, costs, mean_costs, stages_in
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
# A stage is a suspect if its growth could explain this part of the slowdown.
_EXPLAINS = 0.3
# A second suspect with this part of the first's growth leaves the cause open.
_RIVAL = 0.5
# The cause is also open if the rest of the work is over `_REST` of all, and grew at over `_ALIKE`
# of the first suspect's rate. The largest stage then grew most only by being the largest.
_REST, _ALIKE = 0.2, 2 / 3
# The number of tasks at once has fallen if it was this many times as large.
_FEWER = 1.2


@dataclass(frozen=True)
class Growth:
    """One stage's measured seconds a row. `before` is None if the baseline lacks the stage."""

    stage: str
    before: float | None
    now: float
    effect: float
    """The time that the growth would add to a round for each row."""
    tasks: tuple[float, float] | None = None
    """How many tasks ran at once on each side, where that fell and a row cost the same.

    The figures are the whole maxima if those fell too, and otherwise the means."""


def suspects(before: Sequence[Round], now: Sequence[Round], slowdown: float) -> list[Growth] | None:
    """Returns the stages that grew enough to explain a drop, or None if there are no stages.

    The largest comes first, and one alone is the cause. `slowdown` is the machine's, in log units.
    """
    old, new = mean_costs(before), mean_costs(now)
    if not old or not new:
        return None
    if all(stages.start_up is None for stages in stages_in(before)):
        # An old baseline did not time its start, so the parts of the start would all seem new.
        new = {name: cost for name, cost in new.items() if name in old or cost.kind != "start-up"}
    if PLANNING[1] not in old and PLANNING[1] in new and STARTING[1] in new:
        # An old baseline counts the planning as a part of starting the workers.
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
    grown = []
    for name, cost in new.items():
        was = old[name].seconds if name in old else gone
        gain = credit * cost.seconds - was
        if name == STEP[1] and gain < iterating:
            # The step waits for the GIL while the iterator's threads work, and frees their batches.
            continue
        error = math.sqrt(_variance(before, name) + _variance(now, name))
        if gain > max(_ERRORS * error, _LEAST_GAIN * was) and gain / cost.lanes > _EXPLAINS * lost:
            before_s = was if name in old else None
            grown.append(Growth(name, before_s, cost.seconds, effect=gain / cost.lanes))
    # With fewer tasks at once, there are also more moments in which none runs.
    if all(growth.stage == SCHEDULING[1] for growth in grown):
        narrower = _fewer_tasks(old, new)
        rival = max([_EXPLAINS * lost, *(_RIVAL * growth.effect for growth in grown)])
        if narrower and narrower.effect > rival and _is_held_by_producers(now):
            most = _most_tasks(before, narrower.stage), _most_tasks(now, narrower.stage)
            return [replace(narrower, tasks=most) if most[0] > most[1] > 0 else narrower]
    grown.sort(key=lambda growth: -growth.effect)
    grown = [growth for growth in grown if growth.effect >= _RIVAL * grown[0].effect]
    return [] if len(grown) == 1 and _all_grew(grown[0], old, new) else grown


def _is_held_by_producers(rounds: Sequence[Round]) -> bool:
    """Returns whether the consumer starves. A slow one also makes fewer tasks run at once."""
    starved_s = sum(stages.starved for stages in stages_in(rounds))
    return starved_s >= sum(round_.seconds for round_ in rounds) / 2


def _fewer_tasks(old: dict[str, Cost], new: dict[str, Cost]) -> Growth | None:
    """Returns the longest of the producers' stages, if it runs on clearly fewer tasks at once."""
    shared = [name for name in new if name in old and old[name].seconds and new[name].seconds]
    names = [name for name in shared if new[name].kind in PRODUCERS]
    name = max(names, key=lambda name: new[name].seconds, default=LOADER)
    if name == LOADER or old[name].lanes < _FEWER * new[name].lanes:
        return None
    tasks = []
    for side in (old, new):
        whole_s = sum(cost.seconds for cost in side.values() if cost.kind in PRODUCERS)
        tasks.append(side[name].lanes * side[name].seconds / whole_s)
    # Operators that are fused share their tasks, so each has only a part of one.
    if tasks[1] < 1 / _FEWER:
        tasks = [old[name].lanes, new[name].lanes]
    effect = old[name].seconds * (1 / tasks[1] - 1 / tasks[0])
    return Growth(name, old[name].seconds, new[name].seconds, effect, tasks=(tasks[0], tasks[1]))


def _most_tasks(rounds: Sequence[Round], stage: str) -> int:
    """Returns the most tasks that a stage ran at once in a usual round, or 0 if that is unknown."""
    return median_high((stages.at_once or {}).get(stage, 0) for stages in stages_in(rounds))


def _variance(rounds: Sequence[Round], name: str) -> float:
    """Returns the variance of a stage's mean cost."""
    staged = filter(None, map(costs, rounds))
    values = [by_name[name].seconds if name in by_name else 0.0 for by_name in staged]
    # A few rounds may agree by chance, so each is taken to vary by 3% at least.
    least = (0.03 * fmean(values)) ** 2
    return max(least, variance(values) if len(values) > 1 else 0.0) / len(values)


def _all_grew(first: Growth, old: dict[str, Cost], new: dict[str, Cost]) -> bool:
    """Returns whether the rest of the work grew much like the first suspect."""
    if not first.before:
        return False
    was, is_ = (
        sum(cost.seconds for name, cost in side.items() if name != first.stage)
        for side in (old, new)
    )
    is_large = was > _REST * (was + first.before)
    return is_large and is_ / was - 1 > _ALIKE * (first.now / first.before - 1)
