"""What a source of rounds delivers, and what a test gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.model.measurement import Metric, Run
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting


@dataclass(frozen=True)
class Fit:
    """One `fit` of a measured trainer."""

    result: Any
    """Ray Train's own `Result`. None if we ended the fit, and had to kill a rank for that."""
    timers: dict[str, dict[str, float]]
    """By name: `avg`, `std`, `min`, `max`, `total` and `count`, over all ranks."""
    workers: list[dict[str, Any]]
    """By rank: its rows and rate, its waits in each round, and Ray Data's statistics."""
    restarts: int


@dataclass(frozen=True)
class RunRecord:
    run: Run
    metrics: dict[str, Metric] = field(default_factory=dict)
    """What its samples are of, apart from the test's own."""
    work: dict[str, Any] = field(default_factory=dict)
    fit: Fit | None = None
    recovery: dict[str, Any] | None = None
    """The figures of a fit under faults."""
    sightings: Sequence[Sighting] = ()
    """Of the datasets of its last round, or of its whole stream or fit."""


@dataclass(frozen=True)
class Measured:
    """Totals over the counted rounds, as measured."""

    rows: int
    seconds: float
    rows_per_s: float
    rounds: int
    batches: int | None
    metrics: dict[str, float]
    """Each metric recorded so far: a peak's highest sample, and any other's mean."""
    fits: list[Fit] = field(default_factory=list)
    """Those of `throughput.fit` that count."""
