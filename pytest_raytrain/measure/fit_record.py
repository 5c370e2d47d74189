"""When a training is ended, and the record of a fit from what its ranks told. It needs no Ray."""

import math
from collections.abc import Mapping, Sequence

from pytest_raytrain.measure import fit_details, fit_rounds
from pytest_raytrain.measure.fit_monitor import FitMonitor
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.measure.ranks.rank_log import RankLog
from pytest_raytrain.measure.ranks.rank_meters import Limit
from pytest_raytrain.measure.ranks.unmetered import summary
from pytest_raytrain.measure.records import Fit, RunRecord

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
    run, metrics = fit_rounds.run_of(logs, monitor.readings, durations)
    run = run.but(cut=any(log.growing for log in logs) or None, guessed=summary.guessed(logs))
    # A lone round is a cold one, and cannot be compared with warm ones.
    cold = {"warm_up": False} if 0 in fit_rounds.counted_spans(logs) else {}
    fit = Fit(result, fit_details.timers(logs), fit_details.workers(logs), monitor.restarts)
    return RunRecord(run, metrics, {"workers": len(logs), **cold}, fit)
