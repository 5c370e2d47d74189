"""Finds a train function's loaders, and sends their passes to its events."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.events import Events, FoundLoader, Pass
from pytest_raytrain.measure.ranks.unmetered.phases import is_for_evaluation
from pytest_raytrain.measure.rows import rows_in
from pytest_raytrain.ray_compat import data_loaders, training_loops
from pytest_raytrain.ray_compat.data_loaders import Follow
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings

Count = Callable[[Any], int] | None


class LoaderFinder:
    def __init__(
        self, events: Events, timings: RayDataTimings, is_wanted: Callable[[], bool]
    ) -> None:
        self._events, self._count, self._timings = events, events.count, timings
        self._is_wanted = is_wanted
        self._process = os.getpid()
        self._boosting: Iterator[object] | None = None
        self._matrix: Any = None

    @contextlib.contextmanager
    def following(self, stepped: Callable[[], None]) -> Iterator[None]:
        with (
            data_loaders.following_all(self._of_loader),
            training_loops.following_datasets(self._of_dataset, self._materializing),
            training_loops.hearing_steps(stepped),
            training_loops.hearing_boosts(partial(self._boosts, stepped)),
        ):
            yield

    def _follows(self) -> bool:
        # A DataLoader's worker is a fork of this process, and what it draws reaches us later.
        return os.getpid() == self._process and self._is_wanted()

    def _of_loader(self, loader: Any) -> Follow | None:
        if not self._follows():
            return None
        torch_data, rows = sys.modules["torch.utils.data"], loader.dataset
        description = f"a DataLoader over a {type(rows).__name__}"
        if not isinstance(rows, torch_data.IterableDataset) and hasattr(rows, "__len__"):
            description += f" of {len(rows):,} rows"
        count = self._count
        if count is None and loader.collate_fn is torch_data.default_collate:
            count = _rows_of_columns
        return lambda begin: self._start(begin, FoundLoader(description), count)

    def _of_dataset(self, name: str | None) -> Follow | None:
        if not self._follows():
            return None
        return lambda begin: self._start(
            partial(self._untimed_if_evaluated, name, begin), _dataset(name), self._count
        )

    def _untimed_if_evaluated(
        self, name: str | None, begin: Callable[[], Iterator[Any]]
    ) -> Iterator[Any]:
        """An evaluation's operators, which its first batch starts, are no stages of training."""
        batches, was_paused = begin(), self._timings.paused
        self._timings.paused = was_paused or is_for_evaluation(name)
        try:
            first = list(itertools.islice(batches, 1))
        finally:
            self._timings.paused = was_paused
        with contextlib.closing(batches):  # type: ignore[type-var]
            while first:
                yield first.pop()
            yield from batches

    def _materializing(self, name: str | None, materialize: Callable[[], Any]) -> Any:
        """Makes a pass of one batch, for a trainer that takes all its rows at once."""
        if not self._follows():
            return materialize()
        once = (materialize() for _ in range(1))
        (dataset,) = self._start(lambda: once, _dataset(name), lambda whole: whole.count())
        return dataset

    def _boosts(self, stepped: Callable[[], None], matrix: Any) -> None:
        """All boosting is one pass, in which each round is a step over the whole matrix."""
        if not self._follows():
            return
        if self._boosting is None:
            matrices = (self._matrix for _ in itertools.count())
            count = self._count or (lambda batch: batch.num_row())
            self._boosting = self._start(lambda: matrices, FoundLoader("XGBoost's matrix"), count)
        self._matrix = matrix
        next(self._boosting)
        stepped()

    def _start(self, begin: Callable[[], Iterator[Any]], loader: FoundLoader, count: Count) -> Any:
        def rows(batch: Any) -> int:
            if loader.without_gradients is None:
                torch = sys.modules.get("torch")
                loader.without_gradients = bool(torch and not torch.is_grad_enabled())
            try:
                return rows_in(batch, count) if self._is_wanted() and not pass_.outer else 0
            except RaytrainError as error:
                loader.uncountable = str(error)
            except Exception as error:
                loader.uncountable = f"count= raised {error!r} on a batch of {loader.description}."
            return 0

        pass_ = Pass(count=rows, loader=loader)
        return self._events.start(begin, pass_)


def _dataset(name: str | None) -> FoundLoader:
    return FoundLoader(f"the dataset {name!r}" if name else "a dataset of its own", name)


def _rows_of_columns(batch: Any) -> int:
    """torch's own collation makes a list of columns, which could pass for a list of rows."""
    return rows_in(tuple(batch) if isinstance(batch, list) else batch, None)
