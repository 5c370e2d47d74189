"""Noticing a training whose later epochs had no batches, because its iterator was used up."""

from collections import Counter
from collections.abc import Callable, Collection

from pytest_raytrain.measure.events import TRAIN, Observer, Pass
from pytest_raytrain.measure.ranks.unmetered.loops import epochs_passed

METERED = "its metered batches"


class EmptyPasses(Observer):
    def __init__(self) -> None:
        self._empty: Counter[str] = Counter()
        """By loader, the passes since its last batch."""
        self._ran_out: set[str] = set()
        self._epochs_passed: dict[str, Callable[[], int]] = {}
        """For a loader that has had one pass. A generator of the user's hides its empty ones."""

    def batch_ready(self, one: Pass, batch: object) -> None:
        self._empty.pop(_name(one), None)
        self._epochs_passed.pop(_name(one), None)

    def pass_ended(self, one: Pass, *, ran_out: bool) -> None:
        if ran_out and one.batches and _name(one) not in self._ran_out:
            self._ran_out.add(_name(one))
            self._epochs_passed[_name(one)] = epochs_passed()

    def pass_was_empty(self, one: Pass) -> None:
        self._empty[_name(one)] += 1

    def stepped(self) -> None:
        """Later epochs that step have their batches from elsewhere, such as a cache."""
        self._epochs_passed.clear()

    def after(self, loaders: Collection[str]) -> int:
        """How many empty passes followed the last batch of the training's loaders."""
        hidden = [count() for name, count in self._epochs_passed.items() if name in loaders]
        return max([0, *hidden, *(self._empty[name] for name in loaders)])


def _name(one: Pass) -> str:
    if one.loader:
        return one.loader.description
    return METERED if one.phase == TRAIN else one.phase
