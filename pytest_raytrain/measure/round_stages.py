"""Turns the totals of a round's ranks into the stages that are stored."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pytest_raytrain.model.measurement import Operator, Phase, Stages
from pytest_raytrain.model.stage_seconds import (
    CONSUMER,
    FILLING,
    ITERATOR,
    LOADING,
    OUTSIDE,
    PREPROCESS,
    READ,
    SCHEDULING,
    START_UP,
    STARVED,
    STEP,
    WAITED,
    OperatorTotals,
    PhaseKey,
    PhaseTotals,
    StageTotals,
)

# Subtracting two totals may leave this much where nothing happened.
_TRACE_S = 1e-6


def stages_of(ranks: Sequence[StageTotals]) -> Stages:
    """Takes the totals of each rank that consumed batches."""
    totals = reduce(StageTotals.plus, ranks)
    starved_s = min(map(_starved_s, ranks))
    # The producers' seconds are over all tasks, and the consumer's are for one rank.
    kinds: dict[str, dict[str, float]] = defaultdict(dict, {START_UP: {}})
    for stage, seconds in totals.seconds.items():
        kind = CONSUMER if stage.kind == ITERATOR else stage.kind
        if stage == SCHEDULING:
            # Tasks also pause because the consumer is behind, and then it does not wait for them.
            seconds = min(seconds, starved_s - totals.seconds_of(FILLING))
        elif kind == CONSUMER:
            # A rank waits for the others in its step, so the shortest is nearest the truth. The
            # rest, such as a checkpoint, may fall to one rank and hold up all.
            choose = min if stage in (STEP, OUTSIDE) else max
            seconds = choose(rank.seconds_of(stage) for rank in ranks)
        if kind in (READ, PREPROCESS, START_UP, CONSUMER) and seconds > 0:
            kinds[kind][stage.name] = _short(seconds)
    operators = [_operator(*item) for item in totals.operators.items() if item[1].cpu_s > _TRACE_S]
    cpu_s = {
        name: _short(spent) for name, spent in totals.consumer_cpu_s.items() if spent > _TRACE_S
    }
    return Stages(
        **kinds,
        at_once=_tasks_at_once(totals) or None,
        starved=_short(starved_s),
        ranks=len(ranks),
        operators=operators or None,
        phases=[_phase(*item) for item in totals.phases.items()] or None,
        rows_delivered=_short(totals.rows_delivered) or None,
        rows_drawn=_short(totals.rows_drawn) or None,
        consumer_cpu=cpu_s or None,
        collate_threads=round(_mean(totals.collate_threads, totals.collated_batches)) or None,
    )


def _starved_s(rank: StageTotals) -> float:
    """Returns the time for which the producers held this rank up."""
    iterating_s = sum(seconds for stage, seconds in rank.seconds.items() if stage.kind == ITERATOR)
    waited_s = rank.seconds_of(WAITED) + rank.seconds_of(LOADING)
    return max(rank.seconds_of(STARVED), waited_s - iterating_s)


def _tasks_at_once(totals: StageTotals) -> dict[str, int]:
    most: dict[str, int] = {}
    for names, operator in totals.operators.items():
        if seen := [tasks for tasks, looks in operator.at_once.items() if looks > 0]:
            most |= {name: max(most.get(name, 0), *seen) for name in names}
    return most


def _operator(names: Sequence[str], totals: OperatorTotals) -> Operator:
    limits = totals.limits
    return Operator(
        stages=list(names),
        cpu_s=_short(totals.cpu_s),
        blocks=_short(totals.blocks),
        used_blocks=_short(totals.used_blocks),
        tasks=_short(totals.tasks),
        submitted_s=_short(totals.submitted_s),
        backpressure_s=_short(totals.backpressure_s),
        most_tasks=_mean(limits.most_tasks, limits.blocks) or None,
        num_cpus=_mean(limits.num_cpus, limits.blocks),
        free_cpus=_mean(limits.free_cpus, limits.blocks),
        kept_cpus=_mean(limits.kept_cpus, limits.blocks),
        fixed_pool=_mean(limits.fixed_pool, limits.blocks) > 0.5,
        size=_mean(limits.size, limits.blocks) or None,
        # A batch size is worked out from the rows, so they are not rounded.
        blocks_in=max(0.0, float(totals.blocks_in)) or None,
        rows_in=max(0.0, float(totals.rows_in)) or None,
    )


def _phase(key: PhaseKey, totals: PhaseTotals) -> Phase:
    return Phase(
        stages=list(key.stages),
        seconds=_short(totals.seconds),
        is_critical=key.is_critical,
        rival=key.rival,
        lead_s=_short(totals.lead_s),
    )


def _mean(total: float, count: int) -> float:
    return _short(total / count) if count > 0 else 0.0


def _short(value: float) -> float:
    return float(f"{max(0.0, value):.4g}")
