"""The faults that a test asks for. Pure."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_raytrain.errors import RaytrainError

# Each kind is named after its method of `TrainFaults`.
FATAL = ("raise_error", "kill_worker", "kill_node", "kill_during_checkpoint")
"""These end the attempt in which they fire."""
STORE = ("s3_outage", "s3_slowdown")
KINDS = (*FATAL, "kill_data_task", "straggle", *STORE)
_ON_A_RANK = ("raise_error", "kill_worker", "kill_during_checkpoint", "straggle")
_DRAWN_SECONDS = 2.0
SLOWDOWN = 10.0


@dataclass(frozen=True)
class Fault:
    kind: str
    step: int
    """The steps that the rank has done, counted through restarts."""
    rank: int | None = None
    seconds: float | None = None
    steps: int | None = None
    factor: float | None = None
    error: Exception | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_whole("step", self.step, 0)
        if self.kind in _ON_A_RANK:
            check_whole("rank", self.rank, 0)
        if self.kind == "straggle":
            check_whole("steps", self.steps, 1)
        if self.kind in ("straggle", *STORE):
            _check_above("seconds", self.seconds, 0)
        if self.kind == "s3_slowdown":
            _check_above("factor", self.factor, 1)
        if self.error is not None and not isinstance(self.error, Exception):
            raise RaytrainError(f'error= is an exception, as in OSError("x"); not {self.error!r}.')

    def __str__(self) -> str:
        names = ("step", "rank", "seconds", "steps", "factor")
        given = [
            f"{name}={value:.12g}" for name in names if (value := vars(self)[name]) is not None
        ]
        return f"{self.kind}({', '.join(given)})"


@dataclass(frozen=True)
class Schedule:
    """Faults at random steps. They are drawn once the number of ranks is known."""

    count: int
    seed: int
    steps: int
    kinds: Sequence[str]

    def __post_init__(self) -> None:
        check_whole("count", self.count, 1)
        check_whole("seed", self.seed, 0)
        check_whole(f"For {self.count} faults, steps", self.steps, self.count + 1)
        if isinstance(self.kinds, str) or not self.kinds or set(self.kinds) - set(KINDS):
            raise RaytrainError(f"kinds is a list of {', '.join(KINDS)}; not {self.kinds!r}.")

    def draw(self, ranks: int) -> list[Fault]:
        # Python promises the same sequence in every version only for random() itself.
        chance = random.Random(self.seed).random
        steps: set[int] = set()
        while len(steps) < self.count:
            steps.add(1 + int(chance() * (self.steps - 1)))
        # Dealt like cards, so that every kind has its turn.
        kinds = [self.kinds[number % len(self.kinds)] for number in range(self.count)]
        kinds.sort(key=lambda _: chance())
        return [
            Fault(
                kind,
                step,
                rank=int(chance() * ranks) if kind in _ON_A_RANK else None,
                seconds=_DRAWN_SECONDS if kind in ("straggle", *STORE) else None,
                steps=1 if kind == "straggle" else None,
                factor=SLOWDOWN if kind == "s3_slowdown" else None,
            )
            for kind, step in zip(kinds, sorted(steps), strict=True)
        ]


def faults_of(asked: Sequence[Fault | Schedule], ranks: int) -> list[Fault]:
    """In the order of their steps."""
    faults = [
        fault
        for one in asked
        for fault in (one.draw(ranks) if isinstance(one, Schedule) else [one])
    ]
    for fault in faults:
        if (fault.rank or 0) >= ranks:
            raise RaytrainError(f"{fault} can never fire: the trainer's last rank is {ranks - 1}.")
    return sorted(faults, key=lambda fault: fault.step)


def check_whole(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise RaytrainError(f"{name} must be a whole number of {least} or more, not {value!r}.")


def _check_above(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | float) or not least < value < math.inf:
        raise RaytrainError(f"{name} must be a number above {least}, not {value!r}.")
