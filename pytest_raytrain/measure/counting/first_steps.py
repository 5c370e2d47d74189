"""The first steps of a stream's consumer or of a training, as they are counted."""

from dataclasses import dataclass
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.rows import size
from pytest_raytrain.process.tensors.steps import StepCounter
from pytest_raytrain.process.tensors.work import TensorStep


@dataclass(frozen=True)
class CountedSteps:
    steps: list[TensorStep]
    batch_rows: int
    """Their batches had this many rows of the dataset, whatever `count=` made of them."""


class FirstSteps:
    def __init__(self) -> None:
        self.is_in_a_step = False
        self._counter = StepCounter()
        self._rows = self._batch_rows = 0

    @property
    def counted(self) -> CountedSteps:
        return CountedSteps(list(self._counter.steps), self._batch_rows)

    def begin(self) -> None:
        self.is_in_a_step, self._rows = self._counter.begin(), 0

    def takes(self, batch: Any, rows: int) -> None:
        """Notes the batch of the present step. A step that takes none is discarded."""
        if self.is_in_a_step and rows:
            self._rows = rows
            try:
                self._batch_rows += size(batch)
            except RaytrainError:
                self._batch_rows += rows

    def end(self) -> None:
        if self.is_in_a_step:
            self.is_in_a_step = False
            self._counter.end(self._rows)
