"""The figures of a fit that are reported and not gated. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pytest_raytrain.measure.fit_rounds import RankSpan, counted_spans
from pytest_raytrain.measure.ranks.rank_log import Durations, RankLog, RankRound


def timers(logs: Sequence[RankLog]) -> dict[str, dict[str, float]]:
    """Over the counted rounds and what preceded the first. The warm-up gives what only it has."""
    counted = [span for by_rank in counted_spans(logs).values() for span in by_rank.values()]
    warm_up = _tallies(part for log in logs for part in log.rounds[:1])
    found = warm_up | _tallies([*(log.before for log in logs), *(span.part for span in counted)])
    found["train.epoch"] = Durations.of(span.seconds for span in counted)
    return {name: found[name].figures() for name in sorted(found)}


def _tallies(parts: Iterable[RankRound]) -> dict[str, Durations]:
    found: dict[str, Durations] = defaultdict(Durations)
    for part in parts:
        for name, tally in part.timers.items():
            found[name].merge(tally)
        for other in part.other_passes:
            found[f"{other.phase}.epoch"].add(other.end - other.start)
        for one in (part, *part.other_passes):
            found[f"{one.phase}.step"].merge(one.steps)
            found[f"{one.phase}.later_batches"].merge(one.later_waits)
            if one.waits:
                found[f"{one.phase}.first_batch"].add(one.waits["first_batch_s"])
    return {name: tally for name, tally in found.items() if tally.count}


def workers(logs: Sequence[RankLog]) -> list[dict[str, Any]]:
    rounds = counted_spans(logs).values()
    return [
        _worker([by_rank[rank] for by_rank in rounds if rank in by_rank])
        | {"ray_data": log.ray_data}
        for rank, log in enumerate(logs)
    ]


def _worker(spans: Sequence[RankSpan]) -> dict[str, Any]:
    rows, seconds = sum(span.part.rows for span in spans), sum(span.seconds for span in spans)
    return {
        "rows": rows,
        "rows_per_s": rows / seconds if seconds > 0 else 0.0,
        "rounds": [
            {
                "rows": part.rows,
                "batches": part.batches,
                "first_batch_s": part.waits.get("first_batch_s"),
                "later_batches": part.later_waits.figures() if part.later_waits.count else None,
            }
            for part in (span.part for span in spans)
        ],
    }
