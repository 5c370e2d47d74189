"""Decides which of the passes that no `metered` marks are training."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pytest_raytrain.measure.events import TRAIN, FoundLoader

_OTHER = "val"
_EVALUATION = {"val", "valid", "validation", "eval", "evaluation", "test", "dev"}
# A loader that is drawn from before this many steps in a row feeds them, with the other one.
_STEPS_IN_A_ROW = 3


@dataclass(eq=False)
class FoundPass:
    loader: FoundLoader
    phase: str | None = None
    """This is None until it is known."""
    has_ended: bool = False


def is_for_evaluation(dataset: str | None) -> bool:
    return not _is_for_training(dataset) and not _EVALUATION.isdisjoint(_words(dataset))


def _is_for_training(dataset: str | None) -> bool:
    return not {"train", "training"}.isdisjoint(_words(dataset))


def _words(dataset: str | None) -> list[str]:
    return re.findall("[a-z]+", (dataset or "").lower())


def evaluates(loader: FoundLoader) -> bool:
    return bool(loader.phase or loader.without_gradients) or is_for_evaluation(loader.dataset)


def _other_phase(loader: FoundLoader) -> str:
    name = None if _is_for_training(loader.dataset) else loader.dataset
    return loader.phase or name or _OTHER


class Phases:
    """Gives each pass its phase, at once or after a later event."""

    def __init__(self) -> None:
        self.trained_on: dict[str, None] = {}
        self.left_out: dict[str, None] = {}
        """`trained_on` and `left_out` are ordered sets of the loaders' descriptions."""
        self.doubt: str | None = None

    def drew(self, pass_: FoundPass) -> None: ...

    def stepped(self) -> None: ...

    def finish(self) -> None: ...

    def _decide(self, pass_: FoundPass, *, trains: bool) -> None:
        pass_.phase = TRAIN if trains else _other_phase(pass_.loader)
        (self.trained_on if trains else self.left_out)[pass_.loader.description] = None


class ByNames(Phases):
    """Goes by the datasets' names, for a train function in which no optimiser steps."""

    def __init__(self, datasets: Collection[str]) -> None:
        super().__init__()
        self._datasets = datasets

    def drew(self, pass_: FoundPass) -> None:
        if pass_.phase is None:
            name = pass_.loader.dataset
            fits = name is None or _is_for_training(name) or len(self._datasets) == 1
            self._decide(pass_, trains=fits and not evaluates(pass_.loader))
            if len(self.trained_on) > 1:
                self.doubt = f"It drew on {' and '.join(self.trained_on)}, and no optimiser stepped"


class BySteps(Phases):
    """A step belongs to the pass that was last drawn from."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn: dict[FoundPass, None] = {}
        """These were drawn from since the last step, and the latest comes last."""
        self._in_a_row: dict[FoundPass, int] = {}

    def drew(self, pass_: FoundPass) -> None:
        for earlier in [earlier for earlier in self._drawn if earlier.has_ended]:
            self._leave_out(earlier)
            del self._drawn[earlier]
        if evaluates(pass_.loader):
            self._leave_out(pass_)
        else:
            self._drawn.pop(pass_, None)
            self._drawn[pass_] = None

    def stepped(self) -> None:
        drawn, self._drawn = list(self._drawn), {}
        if drawn and drawn[-1].phase is None and self._may_train(drawn[-1]):
            self._decide(drawn[-1], trains=True)
        for pass_ in drawn:
            self._leave_out(pass_)
        self._in_a_row = {
            pass_: self._in_a_row.get(pass_, 0) + 1 for pass_ in drawn if pass_.phase != TRAIN
        }
        if _STEPS_IN_A_ROW in self._in_a_row.values():
            loaders = " and ".join(pass_.loader.description for pass_ in drawn)
            self.doubt = f"Its steps drew on {loaders} at once"

    def finish(self) -> None:
        for pass_ in self._drawn:
            self._leave_out(pass_)

    def _may_train(self, pass_: FoundPass) -> bool:
        """A loop that draws a batch ahead takes its last step with no draw, maybe after a test."""
        is_known = not self.trained_on or pass_.loader.description in self.trained_on
        return is_known or not pass_.has_ended

    def _leave_out(self, pass_: FoundPass) -> None:
        if pass_.phase is None:
            self._decide(pass_, trains=False)
