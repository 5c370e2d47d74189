"""From the logs of all ranks to the rounds of one fit. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.measure.metered import NOT_METERED
from pytest_raytrain.measure.metrics import BUILT_IN, SECONDS, built_in, new_round, stored_samples
from pytest_raytrain.measure.ranks.rank_log import RankLog, RankRound, merged
from pytest_raytrain.model.accelerators import UTILISATION
from pytest_raytrain.model.measurement import Metric, Round, Run
from pytest_raytrain.model.stage_seconds import OUTSIDE, StageSeconds

# The timed block that stands for an accelerator's work.
ACCELERATOR = "accelerator"

Figure = tuple[str, Metric, float]


@dataclass(frozen=True)
class RankSpan:
    """One rank's part in one round."""

    part: RankRound
    until: float
    """When this rank started the next round, or returned."""

    @property
    def seconds(self) -> float:
        return (
            self.until
            - self.part.start
            - sum(one.end - one.start for one in self.part.other_passes)
        )

    @property
    def stage_s(self) -> StageSeconds:
        return self.part.stage_s | {OUTSIDE: self.seconds - self.part.charged_s}


def counted_spans(logs: Sequence[RankLog]) -> dict[int, dict[int, RankSpan]]:
    """The rounds that count, by their index and then by rank. The first warms up, unless alone."""
    rounds = _complete_rounds(logs)
    return dict(list(enumerate(rounds))[min(1, len(rounds) - 1) :])


def _complete_rounds(logs: Sequence[RankLog]) -> list[dict[int, RankSpan]]:
    """Those that every rank which meters has completed."""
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
    return [{rank: own[index] for rank, own in ranks.items()} for index in range(count)]


def _whole(log: RankLog) -> list[RankSpan]:
    ends = [part.start for part in log.rounds[1:]] + [log.returned]
    found = list(map(RankSpan, log.rounds, ends))
    return found[:-1] if found[-1].part.batches < found[-1].part.wanted_steps else found


def run_of(
    logs: Sequence[RankLog], readings: Mapping[int, Readings], durations: Mapping[str, float]
) -> tuple[Run, dict[str, Metric]]:
    """`durations` are the fit's own, such as its start-up."""
    metrics: dict[str, Metric] = {}

    def round_of(name: str, spans: Sequence[RankSpan], read: Readings) -> Round:
        parts = [span.part for span in spans]
        untrained = _untrained_seconds(parts)
        seconds = max(span.until for span in spans) - max(part.start for part in parts)
        return new_round(
            name,
            rows=sum(part.rows for part in parts),
            seconds=seconds - sum(untrained.values()),
            batches=sum(part.batches for part in parts),
            samples=_samples(_figures(spans), metrics) | stored_samples(read.samples),
            readings=read,
            stage_s=[span.stage_s for span in spans if span.part.rows],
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
    once = _samples(_timers([log.before for log in logs]), metrics) | stored_samples(durations)
    run = Run(rounds=rounds, warm_up=warm_up, samples=once)
    return run, metrics | built_in(run)


def as_one_round(logs: Sequence[RankLog]) -> tuple[dict[str, list[float]], dict[str, Metric]]:
    """The samples of a whole attempt, and what they are of."""
    spans, metrics = [], dict[str, Metric]()
    for log in (log for log in logs if log.rounds):
        whole = merged(log.rounds)
        whole.timers = merged([log.before, whole]).timers
        spans.append(RankSpan(whole, log.returned))
    return _samples(_figures(spans), metrics), metrics


def _samples(figures: Iterator[Figure], metrics: dict[str, Metric]) -> dict[str, list[float]]:
    """Adds what they are of to `metrics`."""
    values = {}
    for name, metric, value in figures:
        metrics[name], values[name] = metric, value
    return stored_samples(values)


def _untrained_seconds(parts: Sequence[RankRound]) -> dict[str, float]:
    """By phase, for how long no rank trained. Rank 0 may validate while another is still busy."""
    passes: dict[tuple[str, int], list[tuple[RankRound, RankRound]]] = defaultdict(list)
    for part in parts:
        for number, other in enumerate(part.other_passes):
            passes[other.phase, number].append((part, other))
    spans: dict[str, float] = defaultdict(float)
    for (phase, _), sides in passes.items():
        start = max(max(other.start for _, other in sides), max(part.start for part in parts))
        if all(other.start >= part.end for part, other in sides):
            start = max(start, max(part.end for part in parts))
        spans[phase] += max(0.0, max(other.end for _, other in sides) - start)
    return spans


def _figures(spans: Sequence[RankSpan]) -> Iterator[Figure]:
    """Each is the worst rank's, since the others wait for it."""
    parts = [span.part for span in spans]
    ranks = [part.waits | part.peaks for part in parts]
    for name in sorted({name for rank in ranks for name in rank}):
        yield name, BUILT_IN[name], max(rank.get(name, 0.0) for rank in ranks)
    yield from _timers(parts)
    for phase in dict.fromkeys(one.phase for part in parts for one in part.other_passes):
        own = [[one for one in part.other_passes if one.phase == phase] for part in parts]
        rows = sum(one.rows for passes in own for one in passes)
        seconds = max(sum(one.end - one.start for one in passes) for passes in own)
        if seconds > 0:
            yield f"{phase}_rows_per_s", Metric(unit="rows/s", better="higher"), rows / seconds
    # As in MLPerf Storage: compute time over total time, without the wait for the first batch.
    used = [
        span.part.timers[ACCELERATOR].total / total
        for span in spans
        if ACCELERATOR in span.part.timers
        and (total := span.seconds - span.part.waits.get("first_batch_s", 0.0)) > 0
    ]
    if used:
        yield UTILISATION, BUILT_IN[UTILISATION], min(1.0, *used)


def _timers(parts: Sequence[RankRound]) -> Iterator[Figure]:
    for name in sorted({name for part in parts for name in part.timers}):
        yield (
            f"{name}_s",
            SECONDS,
            max(part.timers[name].mean for part in parts if name in part.timers),
        )
