"""The figures of a fit that are reported and not gated. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_raytrain.gate.model import Metric, Run
from pytest_raytrain.measure.fit_rounds import Share, shares
from pytest_raytrain.measure.laps import Lap, RankLog, Tally


@dataclass(frozen=True)
class Fit:
    """One `fit` of a measured trainer."""

    result: Any
    """Ray Train's own `Result`."""
    timers: dict[str, dict[str, float]]
    """By name: `avg`, `std`, `min`, `max`, `total` and `count`, over all ranks."""
    workers: list[dict[str, Any]]
    """By rank: its rows and rate, its waits in each round, and Ray Data's statistics."""
    restarts: int


@dataclass(frozen=True)
class Fitted:
    """A fit, with what the gate needs of it."""

    fit: Fit
    run: Run
    metrics: dict[str, Metric]
    work: dict[str, Any]
    recovery: dict[str, Any] | None = None
    """The figures of a fit under faults."""


def timers(logs: Sequence[RankLog]) -> dict[str, dict[str, float]]:
    """Over the counted rounds and what preceded the first. The warm-up gives what only it has."""
    counted = [part for by_rank in shares(logs).values() for part in by_rank.values()]
    warm_up = _tallies(lap for log in logs for lap in log.rounds[:1])
    found = warm_up | _tallies([*(log.before for log in logs), *(part.lap for part in counted)])
    found["train.epoch"] = Tally.of(part.seconds for part in counted)
    return {name: found[name].figures() for name in sorted(found)}


def _tallies(laps: Iterable[Lap]) -> dict[str, Tally]:
    found: dict[str, Tally] = defaultdict(Tally)
    for lap in laps:
        for name, tally in lap.timers.items():
            found[name].merge(tally)
        for aside in lap.asides:
            found[f"{aside.phase}.epoch"].add(aside.end - aside.start)
        for one in (lap, *lap.asides):
            found[f"{one.phase}.step"].merge(one.steps)
            found[f"{one.phase}.later_batches"].merge(one.later_waits)
            if one.waits:
                found[f"{one.phase}.first_batch"].add(one.waits["first_batch_s"])
    return {name: tally for name, tally in found.items() if tally.count}


def workers(logs: Sequence[RankLog]) -> list[dict[str, Any]]:
    rounds = shares(logs).values()
    return [
        _worker([by_rank[rank] for by_rank in rounds if rank in by_rank])
        | {"ray_data": log.ray_data}
        for rank, log in enumerate(logs)
    ]


def _worker(parts: Sequence[Share]) -> dict[str, Any]:
    rows, seconds = sum(part.lap.rows for part in parts), sum(part.seconds for part in parts)
    return {
        "rows": rows,
        "rows_per_s": rows / seconds if seconds > 0 else 0.0,
        "rounds": [
            {
                "rows": lap.rows,
                "batches": lap.batches,
                "first_batch_s": lap.waits.get("first_batch_s"),
                "later_batches": lap.later_waits.figures() if lap.later_waits.count else None,
            }
            for lap in (part.lap for part in parts)
        ],
    }
