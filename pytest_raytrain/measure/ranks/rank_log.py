"""What one rank of a fit saw, with its times on a clock that all ranks share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from pytest_raytrain.measure.counting.first_steps import CountedSteps
from pytest_raytrain.model.stage_seconds import StageTotals

P99 = "p99_batch_wait_s"


@dataclass
class Durations:
    """The statistics of some durations, which are not kept one by one."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    least: float = math.inf
    most: float = 0.0

    def add(self, seconds: float) -> None:
        self.merge(Durations(1, seconds, seconds**2, seconds, seconds))

    def merge(self, other: "Durations") -> None:
        self.count += other.count
        self.total += other.total
        self.squares += other.squares
        self.least = min(self.least, other.least)
        self.most = max(self.most, other.most)

    @classmethod
    def of(cls, durations: Iterable[float]) -> "Durations":
        tally = cls()
        for seconds in durations:
            tally.add(seconds)
        return tally

    @property
    def mean(self) -> float:
        return self.total / self.count

    def figures(self) -> dict[str, float]:
        return {
            "avg": self.mean,
            "std": math.sqrt(max(0.0, self.squares / self.count - self.mean**2)),
            "min": self.least,
            "max": self.most,
            "total": self.total,
            "count": self.count,
        }


@dataclass
class RankRound:
    """A rank's part in a round, or in one pass of another phase."""

    phase: str
    start: float
    end: float
    """It had done with its last batch at this time."""
    rows: int = 0
    batches: int = 0
    wanted_steps: int = 0
    """This is `round_steps`, if that cut the round."""
    waits: dict[str, float] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    """These are the built-in metrics of its waits, and of the most memory that it has held."""
    later_waits: Durations = field(default_factory=Durations)
    steps: Durations = field(default_factory=Durations)
    other_passes: list["RankRound"] = field(default_factory=list)
    """These passes of other phases came before the next round."""
    timers: dict[str, Durations] = field(default_factory=dict)
    stage_totals: StageTotals = field(default_factory=StageTotals)
    charged_s: float = 0.0
    """It spent this long in waits, steps and timed blocks."""

    @property
    def seconds(self) -> float:
        return self.end - self.start


def merged(parts: Sequence[RankRound]) -> RankRound:
    """Returns successive rounds as one."""
    whole = RankRound(parts[0].phase, parts[0].start, parts[-1].end)
    for part in parts:
        whole.rows += part.rows
        whole.batches += part.batches
        whole.charged_s += part.charged_s
        whole.other_passes += part.other_passes
        whole.later_waits.merge(part.later_waits)
        whole.steps.merge(part.steps)
        whole.stage_totals = whole.stage_totals.plus(part.stage_totals)
        whole.waits = part.waits | whole.waits
        whole.peaks |= part.peaks
        for name, durations in part.timers.items():
            whole.timers.setdefault(name, Durations()).merge(durations)
    if later := [part.waits[P99] for part in parts if P99 in part.waits]:
        whole.waits[P99] = max(later)
    return whole


class Evidence(IntEnum):
    """What tells the training from other passes, from the weakest to the strongest."""

    NAMES = 0
    STEPS = 1
    METERED = 2


@dataclass
class RankLog:
    before: RankRound
    """This lasts from the start of the train function to its first round."""
    rounds: list[RankRound] = field(default_factory=list)
    returned: float = 0.0
    ray_data: dict[str, dict[str, float]] = field(default_factory=dict)
    evidence: Evidence = Evidence.METERED
    growing: int = 0
    """Where we chose `round_steps`, this many of the first rounds served to find it."""
    passes: int = 0
    """The training has begun this many passes, where no `metered` marks them."""
    ended_early: bool = False
    empty_passes: int = 0
    """This many passes had no batch after the last batch of the training."""
    trained_on: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """`trained_on` and `left_out` describe the loaders that no `metered` marks."""
    trouble: str | None = None
    """This says why its rounds cannot be trusted."""
    first_steps: CountedSteps | None = None
    """Only rank 0 counts its first steps."""
