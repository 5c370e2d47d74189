"""Turns the logs of all ranks into the rounds of one fit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.measure.metrics import (
    BUILT_IN,
    RATE,
    SECONDS,
    built_in,
    new_round,
    stored_samples,
)
from pytest_raytrain.measure.ranks.metered import NOT_METERED
from pytest_raytrain.measure.ranks.rank_log import RankLog, RankRound, merged
from pytest_raytrain.model.accelerators import UTILISATION
from pytest_raytrain.model.measurement import FIRST_BATCH, Metric, Round, Run
from pytest_raytrain.model.stage_seconds import OUTSIDE, StageTotals

# The timed block of this name stands for an accelerator's work.
ACCELERATOR = "accelerator"


@dataclass(frozen=True)
class RankSpan:
    """One rank's part in one round."""

    part: RankRound
    until: float
    """The rank started its next round, or returned, at this time."""

    @property
    def seconds(self) -> float:
        return self.until - self.part.start - sum(other.seconds for other in self.part.other_passes)

    @property
    def stage_totals(self) -> StageTotals:
        return self.part.stage_totals.with_seconds({OUTSIDE: self.seconds - self.part.charged_s})


def counted_spans(logs: Sequence[RankLog]) -> dict[int, dict[int, RankSpan]]:
    """Returns the rounds that count, by index and rank. The first warms up, unless it is alone."""
    rounds = _complete_rounds(logs)
    return dict(list(enumerate(rounds))[min(1, len(rounds) - 1) :])


def _complete_rounds(logs: Sequence[RankLog]) -> list[dict[int, RankSpan]]:
    """Returns the rounds that every rank which has any has completed."""
    ranks = {rank: _whole(log) for rank, log in enumerate(logs) if log.rounds}
    if not ranks:
        raise RaytrainError(NOT_METERED)
    count = min(map(len, ranks.values()))
    if count == 0:
        rank = min(ranks, key=lambda rank: len(ranks[rank]))
        part = logs[rank].rounds[0]
        raise RaytrainError(
            f"No round was completed: round_steps is {part.wanted_steps}, "
            f"and rank {rank} made {part.batches} steps."
        )
    return [{rank: spans[index] for rank, spans in ranks.items()} for index in range(count)]


def _whole(log: RankLog) -> list[RankSpan]:
    ends = [part.start for part in log.rounds[1:]] + [log.returned]
    spans = list(map(RankSpan, log.rounds, ends))
    return spans[:-1] if spans[-1].part.batches < spans[-1].part.wanted_steps else spans


def run_of(
    logs: Sequence[RankLog], readings: Mapping[int, Readings], durations: Mapping[str, float]
) -> tuple[Run, dict[str, Metric]]:
    """`durations` are the fit's own, such as its start-up."""
    metrics: dict[str, Metric] = {}
    # Only the fit's end shows that its first round is its only one, and so no warm-up.
    first_steps = logs[0].first_steps if 0 in counted_spans(logs) else None
    counting_s = sum(step.counting_s for step in first_steps.steps) if first_steps else 0.0

    def round_of(name: str, spans: Sequence[RankSpan], readings: Readings) -> Round:
        parts = [span.part for span in spans]
        seconds = max(span.until for span in spans) - max(part.start for part in parts)
        return new_round(
            name,
            rows=sum(part.rows for part in parts),
            seconds=seconds - _untrained_seconds(parts) - counting_s,
            batches=sum(part.batches for part in parts),
            samples=stored_samples(_figures(spans, metrics) | dict(readings.samples)),
            readings=readings,
            ranks=[span.stage_totals for span in spans if span.part.rows],
        )

    counted = counted_spans(logs)
    # While a pass's rounds grow, they share the reading of the warm-up.
    is_short = len(counted) == 1 and any(log.growing for log in logs)
    unread = readings.get(0, Readings()) if is_short else Readings()
    rounds = [
        round_of(f"Round {number}", list(by_rank.values()), readings.get(index, unread))
        for number, (index, by_rank) in enumerate(counted.items(), 1)
    ]
    first, warm_up = list(_complete_rounds(logs)[0].values()), None
    if 0 not in counted and any(span.part.rows for span in first):
        warm_up = round_of("The warm-up round", first, readings.get(0, Readings()))
    once = _timers([log.before for log in logs], metrics) | dict(durations)
    run = Run(rounds=rounds, warm_up=warm_up, samples=stored_samples(once))
    return run, metrics | built_in(run)


def as_one_round(logs: Sequence[RankLog]) -> tuple[dict[str, list[float]], dict[str, Metric]]:
    """Returns the samples of a whole attempt, and their metrics."""
    spans, metrics = [], dict[str, Metric]()
    for log in logs:
        if log.rounds:
            whole = merged(log.rounds)
            whole.timers = merged([log.before, whole]).timers
            spans.append(RankSpan(whole, log.returned))
    return stored_samples(_figures(spans, metrics)), metrics


def _untrained_seconds(parts: Sequence[RankRound]) -> float:
    """Returns for how long no rank trained. Rank 0 may validate while another is still busy."""
    passes: dict[tuple[str, int], list[tuple[RankRound, RankRound]]] = defaultdict(list)
    for part in parts:
        for number, other in enumerate(part.other_passes):
            passes[other.phase, number].append((part, other))
    seconds = 0.0
    for ranks in passes.values():
        start = max(max(other.start for _, other in ranks), max(part.start for part in parts))
        if all(other.start >= part.end for part, other in ranks):
            start = max(start, max(part.end for part in parts))
        seconds += max(0.0, max(other.end for _, other in ranks) - start)
    return seconds


def _figures(spans: Sequence[RankSpan], metrics: dict[str, Metric]) -> dict[str, float]:
    """Returns the worst rank's figures, since the others wait for it, and adds to `metrics`."""
    parts = [span.part for span in spans]
    ranks = [part.waits | part.peaks for part in parts]
    names = sorted({name for rank in ranks for name in rank})
    figures = {name: max(rank.get(name, 0.0) for rank in ranks) for name in names}
    metrics |= {name: BUILT_IN[name] for name in names}
    figures |= _timers(parts, metrics)
    for phase in dict.fromkeys(other.phase for part in parts for other in part.other_passes):
        by_rank = [[other for other in part.other_passes if other.phase == phase] for part in parts]
        rows = sum(other.rows for passes in by_rank for other in passes)
        seconds = max(sum(other.seconds for other in passes) for passes in by_rank)
        if seconds > 0:
            figures[f"{phase}_rows_per_s"], metrics[f"{phase}_rows_per_s"] = rows / seconds, RATE
    # As in MLPerf Storage, this is compute time over all but the wait for the first batch.
    used = [
        span.part.timers[ACCELERATOR].total / total
        for span in spans
        if ACCELERATOR in span.part.timers
        and (total := span.seconds - span.part.waits.get(FIRST_BATCH, 0.0)) > 0
    ]
    if used:
        figures[UTILISATION], metrics[UTILISATION] = min(1.0, *used), BUILT_IN[UTILISATION]
    return figures


def _timers(parts: Sequence[RankRound], metrics: dict[str, Metric]) -> dict[str, float]:
    figures = {}
    for name in sorted({name for part in parts for name in part.timers}):
        figures[f"{name}_s"] = max(part.timers[name].mean for part in parts if name in part.timers)
        metrics[f"{name}_s"] = SECONDS
    return figures
