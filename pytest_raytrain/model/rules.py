"""What a test asks of the gate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.accepting import Acceptance

MIN_ROUNDS = 5
SAVE_ROUNDS = 10
MAX_ROUNDS = 15


@dataclass(frozen=True, kw_only=True)
class Gate:
    """Gates one more metric: against its baseline, and between `min` and `max` without one."""

    tolerance: float | None = None
    """The metric may get worse by this fraction. The default is the test's tolerance."""
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        for name in ("tolerance", "min", "max"):
            if getattr(self, name) is not None:
                _check_number(f"Gate's {name}", getattr(self, name))
        if self.tolerance is not None and self.tolerance < 0:
            raise RaytrainError(f"Gate's tolerance cannot be negative, but is {self.tolerance}.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise RaytrainError(f"Gate's min ({self.min}) is above its max ({self.max}).")


@dataclass(frozen=True, kw_only=True)
class Rules:
    """A test's rules are fixed before its first round."""

    tolerance: float = 0.1
    min_rows_per_s: float | None = None
    min_rounds: int = MIN_ROUNDS
    max_rounds: int = MAX_ROUNDS
    may_overrun: bool = True
    """Whether more than `max_rounds` may be taken, to see if a stall recurs."""
    metrics: Mapping[str, Gate] = field(default_factory=dict)
    fail_on: tuple[str, ...] = ("changed",)
    """These verdicts fail besides `regressed`."""
    purpose: Literal["gate", "save", "extend"] = "gate"
    side_by_side: bool = False
    """Whether the other side was measured here and now, and is no stored baseline."""
    replayed: bool = False
    """Whether the other side is the code of a stored baseline."""
    whole_runs: bool = False
    """Whether each side ended before the other began."""
    same_inputs: bool = False
    """Whether the test's files and pins are the baseline's, so that no code can be to blame."""
    counts_only: bool = False
    """Whether the work runs once, and only its counts, rows and checks are judged."""
    accept: Acceptance | None = None

    def __post_init__(self) -> None:
        _check_number("tolerance", self.tolerance)
        if not 0 <= self.tolerance < 1:
            raise RaytrainError(
                f"tolerance is a fraction from 0 to under 1, such as 0.1; not {self.tolerance}."
            )
        if self.min_rows_per_s is not None:
            _check_number("min_rows_per_s", self.min_rows_per_s)
        for name in ("min_rounds", "max_rounds"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise RaytrainError(f"{name} must be a whole number of 1 or more, not {value!r}.")
        if self.min_rounds > self.max_rounds:
            raise RaytrainError(
                f"min_rounds ({self.min_rounds}) is above max_rounds ({self.max_rounds})."
            )
        if not isinstance(self.metrics, Mapping) or not all(
            isinstance(gate, Gate) for gate in self.metrics.values()
        ):
            raise RaytrainError('metrics maps names to gates, as in {"first_batch_s": Gate()}.')

    @property
    def tolerances(self) -> dict[str | None, float]:
        """Returns the tolerance of each gated metric. The key None stands for throughput."""
        return {None: self.tolerance} | {
            name: self.tolerance if gate.tolerance is None else gate.tolerance
            for name, gate in self.metrics.items()
        }

    @property
    def saving(self) -> bool:
        return self.purpose != "gate"

    @property
    def acceptance(self) -> Acceptance | None:
        """Returns the acceptance that holds. A save or an extension accepts no slowdown."""
        return None if self.saving else self.accept

    @property
    def save_rounds(self) -> int:
        return min(max(SAVE_ROUNDS, self.min_rounds), self.max_rounds)

    @property
    def looks(self) -> int:
        """Returns how often a comparison may look at its rounds before the budget is spent."""
        return self.max_rounds - self.min_rounds + 1


def _check_number(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise RaytrainError(f"{name} must be a finite number, not {value!r}.")
