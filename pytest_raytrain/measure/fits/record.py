"""Says when a training is ended, and makes the record of a fit from the logs of its ranks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_raytrain.measure.counting.work import of_a_start
from pytest_raytrain.measure.fits.monitor import FitMonitor
from pytest_raytrain.measure.fits.rounds import RankSpan, counted_spans, run_of
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.measure.ranks.rank_log import Durations, RankLog, RankRound
from pytest_raytrain.measure.ranks.rank_meters import Limit
from pytest_raytrain.measure.ranks.unmetered import summary
from pytest_raytrain.measure.ranks.unmetered.phases import is_for_evaluation
from pytest_raytrain.measure.records import Fit, RunRecord
from pytest_raytrain.model.measurement import FIRST_BATCH
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting

_TRAIN_S, _PART_OF_TIMEOUT = 30, 0.25


def limit_for(harness: Harness, train_s: float | None) -> Limit:
    if train_s is not None:
        return Limit(harness.min_rounds, train_s, ends_metered=True)
    return Limit(harness.min_rounds, min(_TRAIN_S, _PART_OF_TIMEOUT * harness.timeout_s))


def record_of(
    monitor: FitMonitor,
    logs: Sequence[RankLog],
    durations: Mapping[str, float],
    result: object,
    train_s: float | None = math.inf,
) -> RunRecord:
    logs = summary.trusted(logs)
    if train_s is None:
        summary.check_end(logs)
    run, metrics = run_of(logs, monitor.readings, durations)
    run = run.but(cut=any(log.growing for log in logs) or None, guessed=summary.guessed(logs))
    work = {"workers": len(logs)}
    if 0 in counted_spans(logs):  # A lone round is cold, and cannot be compared with warm ones.
        work["warm_up"] = False
    fit = Fit(result, timers=timers(logs), workers=workers(logs), restarts=monitor.restarts)
    return RunRecord(run, metrics, work=work, fit=fit)


def with_datasets(
    record: RunRecord, logs: Sequence[RankLog], sightings: Sequence[Sighting]
) -> RunRecord:
    """Adds the fit's datasets, and the counts of those and of its first steps."""
    first_steps = logs[0].first_steps
    feeding = [
        sighting
        for sighting in sightings
        if sighting.is_from_a_worker and not is_for_evaluation(sighting.dataset)
    ]
    counts = of_a_start(first_steps, feeding) if first_steps else None
    return replace(record, sightings=sightings, counts=counts)


def timers(logs: Sequence[RankLog]) -> dict[str, dict[str, float]]:
    """Sums up the counted rounds and what preceded the first, and what only the warm-up timed."""
    counted = [span for by_rank in counted_spans(logs).values() for span in by_rank.values()]
    durations = _durations(part for log in logs for part in log.rounds[:1])
    durations |= _durations([*(log.before for log in logs), *(span.part for span in counted)])
    durations["train.epoch"] = Durations.of(span.seconds for span in counted)
    return {name: durations[name].figures() for name in sorted(durations)}


def _durations(parts: Iterable[RankRound]) -> dict[str, Durations]:
    by_name: dict[str, Durations] = defaultdict(Durations)
    for part in parts:
        for name, durations in part.timers.items():
            by_name[name].merge(durations)
        for other in part.other_passes:
            by_name[f"{other.phase}.epoch"].add(other.seconds)
        for pass_ in (part, *part.other_passes):
            by_name[f"{pass_.phase}.step"].merge(pass_.steps)
            by_name[f"{pass_.phase}.later_batches"].merge(pass_.later_waits)
            if pass_.waits:
                by_name[f"{pass_.phase}.first_batch"].add(pass_.waits[FIRST_BATCH])
    return {name: durations for name, durations in by_name.items() if durations.count}


def workers(logs: Sequence[RankLog]) -> list[dict[str, Any]]:
    rounds = counted_spans(logs).values()
    return [
        _worker([by_rank[rank] for by_rank in rounds if rank in by_rank], log)
        for rank, log in enumerate(logs)
    ]


def _worker(spans: Sequence[RankSpan], log: RankLog) -> dict[str, Any]:
    rows, seconds = sum(span.part.rows for span in spans), sum(span.seconds for span in spans)
    return {
        "rows": rows,
        "rows_per_s": rows / seconds if seconds > 0 else 0.0,
        "rounds": [
            {
                "rows": part.rows,
                "batches": part.batches,
                "first_batch_s": part.waits.get(FIRST_BATCH),
                "later_batches": part.later_waits.figures() if part.later_waits.count else None,
            }
            for part in (span.part for span in spans)
        ],
        "ray_data": log.ray_data,
    }
