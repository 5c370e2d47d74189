"""The rate that a pipeline would have after a change.

The rounds leave some things open: whether Ray's overhead comes with each row or with each second,
whether the consumer's threads share the GIL, and whether a loader works during the step. A rate
is worked out for every combination of those, and is predicted only where they all agree.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytest_raytrain.explain.bottleneck import Bottleneck
from pytest_raytrain.explain.pipeline import Limit, Pipeline, Seconds
from pytest_raytrain.explain.stages import LOADER, PRODUCERS
from pytest_raytrain.model.stage_seconds import COLLATE, ITERATOR_STAGES, SCHEDULING, STEP

# The middle of rates that differ by this factor is about a tenth from each.
AGREEMENT = 1.22
# A pipeline that gets much faster than this meets limits that the rounds could not show.
_MOST_FACTOR = 5
# Ray Data's loop waits for all its tasks for up to 0.1 s, and sees the end of a task in the first
# or the second such wait. A lone task ends the wait itself.
_LATE_S = 0.15


@dataclass(frozen=True)
class WhatIf:
    free: Collection[str] = ()
    """The stages that would cost nothing."""
    widened: Collection[str] = ()
    times: float = 2.0
    """The `widened` stages would have this many times the tasks or threads."""
    tasks: int | None = None
    """Their rows would make this many tasks in each pass or job. None leaves that as it is."""
    halves_cpus: bool = False
    """Whether each of their tasks would reserve half the CPUs. Otherwise more tasks free none."""
    without: Collection[str] = ()
    """The kinds of limit that would be gone."""

    def applied(self, limit: Limit) -> Limit:
        divisors = {
            "tasks": self.times,
            "threads": self.times,
            "cpus": 2 if self.halves_cpus else 1,
        }

        def spread(costs: Seconds) -> Seconds:
            return {
                name: cost / divisors.get(limit.of, 1) if name in self.widened else cost
                for name, cost in costs.items()
            }

        seconds = {name: cost for name, cost in limit.seconds.items() if name not in self.free}
        return replace(limit, seconds=spread(seconds), overhead=spread(limit.overhead))


class Outcome(NamedTuple):
    row_s: float
    next_bottleneck: str


class _Assumption(NamedTuple):
    """One answer to each of the questions that the rounds leave open."""

    overhead_is_per_row: bool
    shares_the_gil: bool
    loader_overlaps: bool


def predicted(pipeline: Pipeline, bottleneck: Bottleneck, change: WhatIf) -> Outcome | None:
    """Returns the outcome of a change, or None where the evidence is weak."""
    fastest, *_, slowest = sorted(outcomes(pipeline, bottleneck, change))
    if slowest.row_s > AGREEMENT * fastest.row_s or _MOST_FACTOR * fastest.row_s < pipeline.row_s:
        return None
    return slowest._replace(row_s=min(pipeline.row_s, math.sqrt(fastest.row_s * slowest.row_s)))


def outcomes(pipeline: Pipeline, bottleneck: Bottleneck, change: WhatIf) -> list[Outcome]:
    answers = itertools.product((True, False), repeat=len(_Assumption._fields))
    return [_outcome(pipeline, bottleneck, change, _Assumption(*answer)) for answer in answers]


def _outcome(
    pipeline: Pipeline, bottleneck: Bottleneck, change: WhatIf, assumed: _Assumption
) -> Outcome:
    now_s = pipeline.running_s
    serial = {
        name: seconds
        for name, seconds in pipeline.serial.items()
        if name not in change.free and name != SCHEDULING[1]
    }
    limits = [limit for limit in _limits(pipeline, assumed) if limit.row_s > 0]
    holding = bottleneck.limit
    assert holding
    if holding.of == "loader" and not assumed.loader_overlaps:
        holding = next((limit for limit in limits if limit.of == "loop"), holding)
    frees_tasks = any(pipeline.kinds.get(name) in PRODUCERS for name in change.free)
    candidates = [Outcome(0.0, bottleneck.stage)]
    for limit in (limit for limit in limits if limit.of not in change.without):
        after = change.applied(_after_crowding(limit, pipeline, change))
        if frees_tasks and not assumed.overhead_is_per_row:
            # Ray Data's loop is late for one task only while it waits for another.
            after = replace(after, overhead={})
        # The limit that holds the rate also answers for the time that it does not explain.
        is_holding = limit.of == holding.of and limit.seconds.keys() == holding.seconds.keys()
        row_s = after.row_s
        if limit.row_s > now_s or (is_holding and not assumed.overhead_is_per_row):
            row_s *= now_s / limit.row_s
        elif is_holding:
            has_more_lanes = limit.of != "cores" and limit.largest in change.widened
            row_s += (now_s - limit.row_s) / (change.times if has_more_lanes else 1)
        if limit.operator and assumed.overhead_is_per_row:
            is_widened = limit.largest in change.widened
            if is_widened or not is_holding:
                # The tasks of a pass do not all begin with it, nor end together. A shuffle does
                # not count its tasks, so its blocks stand for them.
                tasks = limit.operator.tasks or limit.operator.blocks or math.inf
                if is_widened and change.tasks:
                    tasks = change.tasks * pipeline.starts
                row_s += (
                    pipeline.starts * after.work_s * (change.times if is_widened else 1) / tasks
                )
        is_work = after.work_s > after.overhead_s
        candidates.append(Outcome(row_s, after.largest if is_work else SCHEDULING[1]))
    if change.widened and pipeline.has_phases:
        candidates.append(Outcome(min(now_s, _whole_cpus_s(pipeline, change)), SCHEDULING[1]))
    slowest, serial_s = max(candidates), sum(serial.values())
    is_serial = max(serial.values(), default=0.0) > slowest.row_s
    name = max(serial, key=serial.__getitem__) if is_serial else slowest.next_bottleneck
    # Datasets that start side by side can add up to more start-up than there was time.
    serial_s = min(serial_s, pipeline.row_s - now_s)
    leads = [
        pipeline.leads[name] for name in (*change.free, *change.widened) if name in pipeline.leads
    ]
    of_rivals = [Outcome(pipeline.row_s - lead.row_s, lead.rival) for lead in leads]
    return max([Outcome(serial_s + slowest.row_s, name), *of_rivals])


def _whole_cpus_s(pipeline: Pipeline, change: WhatIf) -> float:
    """Returns a row's time for the other operators' tasks that need a whole CPU, such as writes.

    They cannot use what is left of a CPU beside the widened stage's tasks or actors.
    """
    left_cpus, needed_s = math.inf, 0.0
    for limit in pipeline.limits:
        if (operator := limit.operator) is None:
            continue
        if limit.largest in change.widened:
            held_now = limit.lanes * operator.num_cpus
            held = held_now * change.times / (2 if change.halves_cpus else 1)
            left_cpus = operator.free_cpus - held + (held_now if operator.fixed_pool else 0.0)
        elif operator.num_cpus >= 1 and not operator.fixed_pool:
            needed_s += operator.num_cpus * (limit.work_s + limit.overhead_s)
    return needed_s / max(1, math.floor(left_cpus)) if 0 < left_cpus < math.inf else 0.0


def _after_crowding(limit: Limit, pipeline: Pipeline, change: WhatIf) -> Limit:
    """Returns the limit with the waits for a core, and for Ray Data's loop, after the change."""
    if limit.of in ("cores", "gil"):
        return limit
    cores, seconds = pipeline.limit("cores"), dict(limit.seconds)
    freed_s = sum(pipeline.cpu.get(name, 0.0) for name in change.free)
    relief = min(1.0, freed_s / (cores.row_s * cores.lanes)) if cores else 0.0
    for name in seconds.keys() & pipeline.cpu.keys():
        waits = 1 - min(1.0, pipeline.cpu[name] / (pipeline.wall[name] or 1.0))
        queued = min(waits, pipeline.queued * (1 - waits))
        seconds[name] *= 1 - relief * queued
    operator, overhead = limit.operator, limit.overhead
    if operator and operator.submitted_s and limit.lanes == 1 and limit.largest in change.widened:
        overhead = {name: max(idle, _LATE_S * operator.tasks) for name, idle in overhead.items()}
    return replace(limit, seconds=seconds, overhead=overhead)


def _limits(pipeline: Pipeline, assumed: _Assumption) -> Iterator[Limit]:
    """Yields the limits as they would be if the assumption held."""
    now_s, cpu = pipeline.running_s, pipeline.cpu
    in_python = {name: cpu[name] for name in (STEP[1], COLLATE) if name in cpu}
    gil = Limit("gil", pipeline.ranks, in_python)
    has_gil = assumed.shares_the_gil and gil.row_s <= now_s
    if has_gil:
        yield gil
    # Ray Data's iterator may also have no stage before it, as over a materialised dataset.
    is_foreign = pipeline.wall.keys().isdisjoint(ITERATOR_STAGES)
    loader_s = pipeline.wall.get(LOADER) if is_foreign else None
    if loader_s is not None and assumed.loader_overlaps:
        # All that is known of such a loader is that it keeps up with the rate.
        yield Limit("loader", 1, {LOADER: now_s})
    for limit in pipeline.limits:
        seconds = dict(limit.seconds)
        if limit.of == "loop" and loader_s is not None and not assumed.loader_overlaps:
            seconds[LOADER] = loader_s
        if has_gil and limit.of in ("loop", "threads"):
            # The step and the collate function each wait for the GIL while both want it.
            for name in seconds.keys() & in_python.keys():
                waited_s = min(in_python[name], sum(in_python.values()) - in_python[name])
                seconds[name] = max(in_python[name], seconds[name] - waited_s)
        if limit.of == "cores":
            # The overhead during a start is no cost of the running pipeline.
            starting_s = (pipeline.row_s - now_s) * limit.lanes
            overhead_s = max(0.0, limit.overhead_s - starting_s)
            if assumed.overhead_is_per_row:
                yield replace(limit, overhead={"": overhead_s})
            else:  # The overhead then takes some of the cores for good.
                left = max(limit.lanes - overhead_s / now_s, limit.lanes / 20)
                yield replace(limit, lanes=left, overhead={})
        elif limit.of != "loader" or not is_foreign:
            yield replace(limit, seconds=seconds)
