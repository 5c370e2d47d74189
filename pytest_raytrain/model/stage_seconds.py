"""Running totals of where a process spent its time. This imports only the standard library.

The totals of a round are those at its end minus those at its start.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self


class Stage(NamedTuple):
    kind: str
    name: str


READ, PREPROCESS, ITERATOR, CONSUMER = "read", "preprocess", "iterator", "consumer"
START_UP = "start_up"
STARTING, SCHEDULING = Stage(START_UP, "starting workers"), Stage(START_UP, "scheduling")
PLANNING = Stage(START_UP, "planning")
STEP, OUTSIDE = Stage(CONSUMER, "step"), Stage(CONSUMER, "outside the loop")
FETCH, BATCH, FORMAT, COLLATE, COPY = "fetch", "batch", "format", "collate", "copy to device"
ITERATOR_STAGES = (FETCH, BATCH, FORMAT, COLLATE, COPY)
# These times overlap the stages above, and so belong to no kind.
WAITED = Stage("", "the loop waited for a batch")
LOADING = Stage("", "the loop waited for a timed block in its loader")
STARVED = Stage("", "Ray Data's iterator waited for a block")
YIELDED = Stage("", "Ray Data's iterator waited for the loop")
RUNNING = Stage("", "a dataset was running")
FILLING = Stage("", "a dataset had yet to make its first block")

StageSeconds = dict[Stage, float]
Span = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class _Sums:
    """A record of numbers, of further such records, and of dicts of either."""

    def plus(self, other: Self, times: float = 1) -> Self:
        sums = {
            name: _sum(value, getattr(other, name), times) for name, value in vars(self).items()
        }
        return replace(self, **sums)

    def minus(self, other: Self) -> Self:
        return self.plus(other, times=-1)


def _sum(first: Any, second: Any, times: float) -> Any:
    if isinstance(second, _Sums):
        return first.plus(second, times)
    if not isinstance(second, dict):
        return first + times * second
    total = dict(first)
    for key, value in second.items():
        zero = type(value)()
        total[key] = _sum(total.get(key, zero), value, times)
    return total


@dataclass(frozen=True, kw_only=True)
class LimitSums(_Sums):
    """An operator's limits, summed over `blocks` blocks, since they change while it runs."""

    blocks: int = 0
    most_tasks: float = 0.0
    num_cpus: float = 0.0
    free_cpus: float = 0.0
    kept_cpus: float = 0.0
    fixed_pool: int = 0
    size: float = 0.0


@dataclass(frozen=True, kw_only=True)
class OperatorTotals(_Sums):
    """The totals of one of Ray Data's operators. `measurement.Operator` explains the fields."""

    cpu_s: float = 0.0
    blocks: float = 0.0
    used_blocks: float = 0.0
    tasks: float = 0.0
    blocks_in: float = 0.0
    rows_in: float = 0.0
    submitted_s: float = 0.0
    backpressure_s: float = 0.0
    limits: LimitSums = LimitSums()
    at_once: dict[int, int] = field(default_factory=dict)
    """Each look at its new blocks adds the most tasks that ran at once to this histogram."""


class PhaseKey(NamedTuple):
    stages: tuple[str, ...]
    is_critical: bool
    rival: str | None


@dataclass(frozen=True, kw_only=True)
class PhaseTotals(_Sums):
    """The totals of one phase of a job. `measurement.Phase` explains the fields."""

    seconds: float = 0.0
    lead_s: float = 0.0


@dataclass(frozen=True, kw_only=True)
class StageTotals(_Sums):
    seconds: StageSeconds = field(default_factory=dict)
    operators: dict[tuple[str, ...], OperatorTotals] = field(default_factory=dict)
    """An operator's key is the names of the stages that Ray has fused into it."""
    phases: dict[PhaseKey, PhaseTotals] = field(default_factory=dict)
    """Only a call whose datasets have all ended has phases."""
    rows_delivered: float = 0.0
    rows_drawn: float = 0.0
    """Rows are delivered as their block leaves a dataset, and drawn as the loop gets a batch."""
    consumer_cpu_s: dict[str, float] = field(default_factory=dict)
    collated_batches: int = 0
    collate_threads: int = 0
    """This is the sum over the collated batches."""

    def seconds_of(self, stage: Stage) -> float:
        return self.seconds.get(stage, 0.0)

    def with_seconds(self, seconds: Mapping[Stage, float]) -> Self:
        return replace(self, seconds={**self.seconds, **seconds})

    def with_wall_time_scaled(self, factor: float) -> Self:
        operators = {
            names: replace(
                totals,
                submitted_s=factor * totals.submitted_s,
                backpressure_s=factor * totals.backpressure_s,
            )
            for names, totals in self.operators.items()
        }
        seconds = {stage: factor * spent_s for stage, spent_s in self.seconds.items()}
        return replace(self, seconds=seconds, operators=operators)


Mark = Callable[[], StageTotals]
"""A mark returns the totals of the moment when it was made, and may wait for other processes."""


class Backlog(NamedTuple):
    """The state of one operator at one moment."""

    waiting: int
    """This counts the blocks that it has made and the next stage has yet to take."""
    made: int
    finished: bool
    running_actors: int = 0
    starting_actors: int = 0
    working_s: float = 0.0
    """Its tasks have spent this long on the blocks that they made."""
    running_tasks: int = 0
    submitted: int = 0
    """Tasks are numbered as they are submitted, so this is the next one's number."""
    overtaking: range = range(0)
    """These tasks follow the oldest that has given no block, up to the latest that has ended."""
    awaits_limits: bool = False
    """Ray Data has yet to learn what it may use of the cluster."""

    @property
    def at_once(self) -> int:
        """A pool's further tasks only queue for its actors."""
        return self.running_actors or self.running_tasks


def add(total: StageSeconds, more: Mapping[Stage, float]) -> None:
    for stage, seconds in more.items():
        total[stage] = total.get(stage, 0.0) + seconds


def covered_s(spans: Iterable[Span]) -> float:
    """Returns the time that lies in any of the spans."""
    total, until = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, until))
        until = max(until, end)
    return total
