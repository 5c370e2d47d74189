"""The faults that a test asks for."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_raytrain.errors import RaytrainError

# Each kind is named after its method of `TrainFaults`.
NODE_LOSSES = ("kill_node", "lose_node", "preempt")
RESIZES = ("lose_node", "add_node")
OF_NODES = (*NODE_LOSSES, "add_node")
FATAL = ("raise_error", "kill_worker", "kill_during_checkpoint", *OF_NODES)
"""These end the attempt in which they fire."""
DELAYED = ("preempt", "add_node")
"""After these, training goes on for a while before it restarts."""
PAUSES = ("s3_outage", "s3_slowdown")
STORE = (*PAUSES, "s3_errors")
KINDS = (*FATAL, "kill_data_task", "straggle", *STORE)
_ON_A_RANK = ("raise_error", "kill_worker", "kill_during_checkpoint", "straggle")
_LASTING = ("straggle", "preempt", *STORE)
_DRAWN_SECONDS = 2.0
SLOWDOWN = 10.0
ERRORS = ("throttle", "internal", "cut")
ERROR_RATE = 0.1


@dataclass(frozen=True)
class Fault:
    kind: str
    step: int
    """The fault fires once the rank has done this many steps, counted through restarts."""
    rank: int | None = None
    seconds: float | None = None
    steps: int | None = None
    factor: float | None = None
    rate: float | None = None
    seed: int | None = None
    errors: Sequence[str] | None = None
    error: Exception | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_whole("step", self.step, least=0)
        if self.kind in _ON_A_RANK:
            check_whole("rank", self.rank, least=0)
        if self.kind == "straggle":
            check_whole("steps", self.steps, least=1)
        if self.kind in _LASTING:
            _check_above("seconds", self.seconds, bound=0)
        if self.kind == "s3_slowdown":
            _check_above("factor", self.factor, bound=1)
        if self.kind == "s3_errors":
            check_whole("seed", self.seed, least=0)
            if not isinstance(self.rate, int | float) or not 0 < self.rate <= 1:
                raise RaytrainError(f"rate must be above 0 and at most 1, not {self.rate!r}.")
            _check_among("errors", self.errors, ERRORS)
        if self.error is not None and not isinstance(self.error, Exception):
            raise RaytrainError(f'error= is an exception, as in OSError("x"); not {self.error!r}.')

    def __str__(self) -> str:
        names = ("step", "rank", "seconds", "steps", "factor", "rate", "seed")
        values = {name: getattr(self, name) for name in names}
        arguments = [f"{name}={value:.12g}" for name, value in values.items() if value is not None]
        if self.errors and tuple(self.errors) != ERRORS:
            arguments.append(f"errors={list(self.errors)}")
        return f"{self.kind}({', '.join(arguments)})"


@dataclass(frozen=True)
class Schedule:
    """Faults at random steps. They are drawn once the number of ranks is known."""

    count: int
    seed: int
    steps: int
    kinds: Sequence[str]

    def __post_init__(self) -> None:
        check_whole("count", self.count, least=1)
        check_whole("seed", self.seed, least=0)
        check_whole(f"For {self.count} faults, steps", self.steps, least=self.count + 1)
        _check_among("kinds", self.kinds, KINDS)

    def draw(self, ranks: int) -> list[Fault]:
        # Python promises the same sequence in every version only for random() itself.
        chance = random.Random(self.seed).random
        steps: set[int] = set()
        while len(steps) < self.count:
            steps.add(1 + int(chance() * (self.steps - 1)))
        # The kinds are dealt like cards, so that every kind has its turn.
        kinds = [self.kinds[number % len(self.kinds)] for number in range(self.count)]
        kinds.sort(key=lambda _: chance())
        if set(RESIZES) <= set(kinds):
            # Losses and additions alternate, or the cluster could run out of nodes to lose.
            turns = itertools.cycle(RESIZES)
            kinds = [next(turns) if kind in RESIZES else kind for kind in kinds]
        return [
            Fault(
                kind,
                step,
                rank=int(chance() * ranks) if kind in _ON_A_RANK else None,
                seconds=_DRAWN_SECONDS if kind in _LASTING else None,
                steps=1 if kind == "straggle" else None,
                factor=SLOWDOWN if kind == "s3_slowdown" else None,
                rate=ERROR_RATE if kind == "s3_errors" else None,
                seed=self.seed + step if kind == "s3_errors" else None,
                errors=ERRORS if kind == "s3_errors" else None,
            )
            for kind, step in zip(kinds, sorted(steps), strict=True)
        ]


def faults_of(asked: Sequence[Fault | Schedule], workers: int | tuple[int, int]) -> list[Fault]:
    """Returns the faults by step. An elastic trainer's `workers` are its least and its most."""
    least, ranks = workers if isinstance(workers, tuple) else (workers, workers)
    faults = []
    for request in asked:
        faults += request.draw(max(1, least)) if isinstance(request, Schedule) else [request]
    for fault in faults:
        if (fault.rank or 0) >= ranks:
            raise RaytrainError(f"{fault} can never fire: the trainer's last rank is {ranks - 1}.")
        if fault.kind in RESIZES and least == ranks:
            raise RaytrainError(
                f"{fault} needs an elastic trainer, such as make_trainer(num_workers=(1, 2))."
            )
    return sorted(faults, key=lambda fault: fault.step)


def check_whole(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise RaytrainError(f"{name} must be a whole number of {least} or more, not {value!r}.")


def _check_above(name: str, value: object, *, bound: int) -> None:
    if not isinstance(value, int | float) or not bound < value < math.inf:
        raise RaytrainError(f"{name} must be a number above {bound}, not {value!r}.")


def _check_among(name: str, chosen: Sequence[str] | None, known: Sequence[str]) -> None:
    if isinstance(chosen, str) or not chosen or set(chosen) - set(known):
        raise RaytrainError(f"{name} is a list of {', '.join(known)}; not {chosen!r}.")
