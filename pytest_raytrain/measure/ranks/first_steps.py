"""Counts torch's work in the first steps of a training, which lie in its warm-up."""

from typing import Any

from pytest_raytrain.measure.counting.first_steps import FirstSteps
from pytest_raytrain.measure.events import TRAIN, Observer, Pass
from pytest_raytrain.measure.ranks.unmetered.phases import evaluates


class FirstStepsCounter(Observer):
    """A step lasts from a batch's arrival until the loop asks for the next."""

    def __init__(self) -> None:
        self.is_warming_up = True
        self.first_steps = FirstSteps()
        self._pass: Pass | None = None
        self._is_training = False
        """Whether `metered` or an optimiser has shown that the counted pass is the training."""

    def batch_ready(self, pass_: Pass, batch: Any) -> None:
        if pass_.outer or pass_.phase != TRAIN or (pass_.loader and evaluates(pass_.loader)):
            return
        if self.is_warming_up and pass_ is not self._pass and not self._is_training:
            self.first_steps.end()
            self.first_steps, self._pass = FirstSteps(), pass_
            self._is_training = pass_.loader is None
        if self.is_warming_up and pass_ is self._pass:
            self.first_steps.begin()
            self.first_steps.takes(batch, pass_.rows)

    def stepped(self) -> None:
        self._is_training |= self.first_steps.is_in_a_step

    def step_done(self, pass_: Pass, seconds: float) -> None:
        if pass_ is self._pass:
            self.first_steps.end()

    def pass_ended(self, pass_: Pass, *, ran_out: bool) -> None:
        self.step_done(pass_, 0.0)
