"""From the logs of all ranks to the rounds of one fit. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.model import Metric, Reading, Round, Run
from pytest_raytrain.measure.laps import Lap, RankLog
from pytest_raytrain.measure.metered import NOT_METERED
from pytest_raytrain.measure.metrics import BUILT_IN, SECONDS, new_round, stored
from pytest_raytrain.measure.spent import OUTSIDE, Spent

# The timed block that stands for an accelerator's work.
ACCELERATOR = "accelerator"


@dataclass(frozen=True)
class Seen:
    """What the driver saw of a round."""

    machine: Reading | None = None
    samples: Mapping[str, float] = field(default_factory=dict)
    """Of built-in metrics."""


@dataclass(frozen=True)
class Share:
    """One rank's part in one round."""

    lap: Lap
    until: float
    """When this rank started the next round, or returned."""

    @property
    def seconds(self) -> float:
        return self.until - self.lap.start - sum(one.end - one.start for one in self.lap.asides)

    @property
    def spent(self) -> Spent:
        return self.lap.spent | {OUTSIDE: self.seconds - self.lap.charged_s}


def shares(logs: Sequence[RankLog]) -> dict[int, dict[int, Share]]:
    """The rounds that count, by their index and then by rank.

    They are those that every rank which meters has completed. The first warms up, unless alone.
    """
    ranks = {rank: _whole(log) for rank, log in enumerate(logs) if log.rounds}
    if not ranks:
        raise RaytrainError(NOT_METERED)
    count = min(map(len, ranks.values()))
    if count == 0:
        rank = min(ranks, key=lambda rank: len(ranks[rank]))
        lap = logs[rank].rounds[0]
        raise RaytrainError(
            f"No round was completed: round_steps is {lap.wanted_steps}, "
            f"and rank {rank} made {lap.batches} steps."
        )
    return {
        index: {rank: own[index] for rank, own in ranks.items()}
        for index in range(min(1, count - 1), count)
    }


def _whole(log: RankLog) -> list[Share]:
    ends = [lap.start for lap in log.rounds[1:]] + [log.returned]
    found = list(map(Share, log.rounds, ends))
    return found[:-1] if found[-1].lap.batches < found[-1].lap.wanted_steps else found


def run_of(
    logs: Sequence[RankLog], seen: Mapping[int, Seen], durations: Mapping[str, float]
) -> tuple[Run, dict[str, Metric]]:
    """`durations` are the fit's own, such as its start-up."""
    metrics: dict[str, Metric] = {}

    def described(figures: Iterator[tuple[str, Metric, float]]) -> dict[str, list[float]]:
        samples = {}
        for name, metric, value in figures:
            metrics[name], samples[name] = metric, [stored(value)]
        return samples

    rounds: list[Round] = []
    for index, by_rank in shares(logs).items():
        parts, outside = list(by_rank.values()), seen.get(index, Seen())
        laps = [part.lap for part in parts]
        asides = _aside_spans(laps)
        seconds = max(part.until for part in parts) - max(lap.start for lap in laps)
        rounds.append(
            new_round(
                f"Round {len(rounds) + 1}",
                rows=sum(lap.rows for lap in laps),
                seconds=seconds - sum(asides.values()),
                batches=sum(lap.batches for lap in laps),
                samples=described(_figures(parts, asides, outside)),
                machine=outside.machine,
                spent=[part.spent for part in parts if part.lap.rows],
            )
        )
    once = described(_timers([log.before for log in logs]))
    once |= described((name, BUILT_IN[name], value) for name, value in durations.items())
    return Run(rounds=rounds, samples=once), metrics


def _aside_spans(laps: Sequence[Lap]) -> dict[str, float]:
    """By phase, for how long no rank trained. Rank 0 may validate while another is still busy."""
    passes: dict[tuple[str, int], list[tuple[Lap, Lap]]] = defaultdict(list)
    for lap in laps:
        for number, aside in enumerate(lap.asides):
            passes[aside.phase, number].append((lap, aside))
    spans: dict[str, float] = defaultdict(float)
    for (phase, _), sides in passes.items():
        start = max(max(aside.start for _, aside in sides), max(lap.start for lap in laps))
        if all(aside.start >= lap.end for lap, aside in sides):
            start = max(start, max(lap.end for lap in laps))
        spans[phase] += max(0.0, max(aside.end for _, aside in sides) - start)
    return spans


def _figures(
    parts: Sequence[Share], asides: Mapping[str, float], outside: Seen
) -> Iterator[tuple[str, Metric, float]]:
    """Each is the worst rank's, since the others wait for it."""
    laps = [part.lap for part in parts]
    for name in sorted({name for lap in laps for name in lap.waits}):
        yield name, BUILT_IN[name], max(lap.waits.get(name, 0.0) for lap in laps)
    yield from _timers(laps)
    for phase in asides:
        own = [[one for one in lap.asides if one.phase == phase] for lap in laps]
        rows = sum(one.rows for passes in own for one in passes)
        seconds = max(sum(one.end - one.start for one in passes) for passes in own)
        if seconds > 0:
            yield f"{phase}_rows_per_s", Metric(unit="rows/s", better="higher"), rows / seconds
    # As in MLPerf Storage: compute time over total time, without the wait for the first batch.
    used = [
        part.lap.timers[ACCELERATOR].total / total
        for part in parts
        if ACCELERATOR in part.lap.timers
        and (total := part.seconds - part.lap.waits.get("first_batch_s", 0.0)) > 0
    ]
    if used:
        yield "accelerator_utilisation", BUILT_IN["accelerator_utilisation"], min(1.0, *used)
    for name, value in outside.samples.items():
        yield name, BUILT_IN[name], value


def _timers(laps: Sequence[Lap]) -> Iterator[tuple[str, Metric, float]]:
    for name in sorted({name for lap in laps for name in lap.timers}):
        yield f"{name}_s", SECONDS, max(lap.timers[name].mean for lap in laps if name in lap.timers)
