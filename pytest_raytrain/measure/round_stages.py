"""From the ranks' accounts to the stages of a round, as they are stored."""

from collections.abc import Sequence

from pytest_raytrain.model import stage_seconds as accounts
from pytest_raytrain.model.measurement import Operator, Stages
from pytest_raytrain.model.stage_seconds import StageSeconds


def stages_of(ranks: Sequence[StageSeconds]) -> Stages:
    """There is an entry for each rank that consumed."""
    kinds = {
        kind: {name: _short(seconds) for name, seconds in own.items() if seconds > 0}
        for kind, own in accounts.by_kind(ranks).items()
    }
    totals: StageSeconds = {}
    for stage_s in ranks:
        accounts.add(totals, stage_s)
    # Subtracting two totals may leave a trace where nothing happened.
    active = [account for account, value in totals.items() if value > 1e-6]
    operators = [name for kind, name in active if kind == accounts.CPU]
    consumer_cpu = {
        name: _short(totals[kind, name]) for kind, name in active if kind == accounts.CONSUMER_CPU
    }
    return Stages(
        **kinds,
        at_once=accounts.tasks_at_once(ranks) or None,
        starved=_short(min(map(accounts.starved, ranks))),
        ranks=len(ranks),
        operators=[_operator(name, totals) for name in operators] or None,
        rows_delivered=_short(totals.get(accounts.DELIVERED, 0.0)) or None,
        rows_drawn=_short(totals.get(accounts.DRAWN, 0.0)) or None,
        consumer_cpu=consumer_cpu or None,
        collate_threads=round(_mean(accounts.THREADS, accounts.COLLATE, totals)) or None,
    )


def _operator(name: str, totals: StageSeconds) -> Operator:
    def total(kind: str) -> float:
        return _short(totals.get((kind, name), 0.0))

    return Operator(
        stages=name.split(accounts.FUSED),
        cpu_s=total(accounts.CPU),
        blocks=total(accounts.MADE),
        used_blocks=total(accounts.USED),
        tasks=total(accounts.TASKS),
        submitted_s=total(accounts.SUBMITTED),
        backpressure_s=total(accounts.BACKPRESSURE),
        most_tasks=_mean(accounts.MOST_TASKS, name, totals) or None,
        num_cpus=_mean(accounts.NUM_CPUS, name, totals),
        free_cpus=_mean(accounts.FREE_CPUS, name, totals),
        kept_cpus=_mean(accounts.KEPT_CPUS, name, totals),
        fixed_pool=_mean(accounts.FIXED_POOL, name, totals) > 0.5,
    )


def _mean(kind: str, name: str, totals: StageSeconds) -> float:
    seen = totals.get((accounts.SEEN, name), 0.0)
    return _short(totals.get((kind, name), 0.0) / seen) if seen > 1e-6 else 0.0


def _short(value: float) -> float:
    return float(f"{max(0.0, value):.4g}")
