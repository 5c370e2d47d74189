"""What a source of rounds delivers, and what a test gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.model.measurement import Count, Metric, Run
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting


@dataclass(frozen=True)
class Fit:
    """One `fit` of a measured trainer."""

    result: Any
    """This is Ray Train's own `Result`, or None if we had to kill a rank to end the fit."""
    timers: dict[str, dict[str, float]]
    """Each timer has its `avg`, `std`, `min`, `max`, `total` and `count`, over all ranks."""
    workers: list[dict[str, Any]]
    """Each rank has its rows and rate, its waits in each round, and Ray Data's statistics."""
    restarts: int


@dataclass(frozen=True)
class RunRecord:
    run: Run
    metrics: dict[str, Metric] = field(default_factory=dict)
    """These describe the run's samples, apart from the test's own."""
    work: dict[str, Any] = field(default_factory=dict)
    fit: Fit | None = None
    recovery: dict[str, Any] | None = None
    """Only a fit under faults has these figures."""
    sightings: Sequence[Sighting] = ()
    """These are the datasets of the last round, or of the whole stream or fit."""
    counts: dict[str, Count] | None = None


@dataclass(frozen=True)
class Measured:
    """The totals over the counted rounds, as measured."""

    rows: int
    seconds: float
    rows_per_s: float
    rounds: int
    batches: int | None
    metrics: dict[str, float]
    """Each metric recorded so far has its value: a peak's highest sample, or any other's mean."""
    fits: list[Fit] = field(default_factory=list)
    """These are the fits of `throughput.fit` that count."""
