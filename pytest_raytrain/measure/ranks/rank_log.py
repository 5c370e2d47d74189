"""What one rank of a fit saw. Times are on a clock that all ranks share. Standard library only."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from pytest_raytrain.model.stage_seconds import StageSeconds, add

P99 = "p99_batch_wait_s"


@dataclass
class Durations:
    """Durations, without keeping each one."""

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
    """When it had done with its last batch."""
    rows: int = 0
    batches: int = 0
    wanted_steps: int = 0
    """`round_steps`, if that cut it."""
    waits: dict[str, float] = field(default_factory=dict)
    """The built-in metrics of its waits for a batch."""
    peaks: dict[str, float] = field(default_factory=dict)
    """Built-in metrics too: the most that it has held so far."""
    later_waits: Durations = field(default_factory=Durations)
    steps: Durations = field(default_factory=Durations)
    other_passes: list["RankRound"] = field(default_factory=list)
    """The passes of other phases that came before the next round."""
    timers: dict[str, Durations] = field(default_factory=dict)
    stage_s: StageSeconds = field(default_factory=dict)
    charged_s: float = 0.0
    """Its time in waits, steps and timed blocks."""


def merged(parts: Sequence[RankRound]) -> RankRound:
    """Successive rounds as one."""
    whole = RankRound(parts[0].phase, parts[0].start, parts[-1].end)
    for part in parts:
        whole.rows += part.rows
        whole.batches += part.batches
        whole.charged_s += part.charged_s
        whole.other_passes += part.other_passes
        whole.later_waits.merge(part.later_waits)
        whole.steps.merge(part.steps)
        add(whole.stage_s, part.stage_s)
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
    """From the start of the train function to its first round."""
    rounds: list[RankRound] = field(default_factory=list)
    returned: float = 0.0
    ray_data: dict[str, dict[str, float]] = field(default_factory=dict)
    evidence: Evidence = Evidence.METERED
    growing: int = 0
    """Where we cut a pass: how many of its first rounds served to find their size."""
    passes: int = 0
    """How many the training has begun, where no `metered` marks them."""
    ended_early: bool = False
    empty_passes: int = 0
    """Those after the last batch of its training."""
    trained_on: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """These two describe the loaders that no `metered` marks."""
    trouble: str | None = None
    """Why its rounds cannot be trusted."""
