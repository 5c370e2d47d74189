"""Noticing a training whose later epochs had no batches, because its iterator was used up."""

from collections import Counter
from collections.abc import Collection

from pytest_raytrain.measure.events import TRAIN, Observer, Pass

METERED = "its metered batches"


class EmptyPasses(Observer):
    def __init__(self) -> None:
        self._empty: Counter[str] = Counter()
        """By loader, the passes since its last batch."""

    def batch_ready(self, one: Pass, batch: object) -> None:
        self._empty.pop(_name(one), None)

    def pass_was_empty(self, one: Pass) -> None:
        self._empty[_name(one)] += 1

    def after(self, loaders: Collection[str]) -> int:
        """How many empty passes followed the last batch of the training's loaders."""
        return max((self._empty[name] for name in loaders), default=0)


def _name(one: Pass) -> str:
    if one.loader:
        return one.loader.description
    return METERED if one.phase == TRAIN else one.phase
