"""The samples that a test records itself."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.metrics import BUILT_IN
from pytest_raytrain.model.measurement import LARGEST, Better, Metric
from pytest_raytrain.text import printable


class OwnMetrics:
    def __init__(self) -> None:
        self.outside: dict[str, list[float]] = {}
        """These samples were recorded outside any round."""
        self.recorded: set[str] = set()
        self._samples = self.outside
        self._metrics: dict[str, Metric] = {}

    def record(self, name: str, value: float, unit: str, better: Better) -> None:
        if not isinstance(name, str) or not name or name in BUILT_IN:
            raise RaytrainError(f"{name!r} cannot name a metric of your own; choose another name.")
        if better not in ("higher", "lower"):
            raise RaytrainError(f'better= is "higher" or "lower", not {better!r}.')
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not abs(number) <= LARGEST:
            raise RaytrainError(f"The metric {name} must be a finite number, not {value!r}.")
        name = printable(name)
        self.describe({name: Metric(unit=printable(str(unit)), better=better)})
        self.recorded.add(name)
        self._samples.setdefault(name, []).append(number)

    def describe(self, metrics: Mapping[str, Metric]) -> dict[str, Metric]:
        """Adds these metrics, and returns all that are known."""
        for name, metric in metrics.items():
            if self._metrics.setdefault(name, metric) != metric:
                raise RaytrainError(
                    f"The metric {name} was recorded with another unit or direction."
                )
        return dict(self._metrics)

    @contextmanager
    def of_a_round(self) -> Iterator[dict[str, list[float]]]:
        self._samples = {}
        try:
            yield self._samples
        finally:
            self._samples = self.outside
