"""The time that a run's comparisons have, and what the user is told while they take it."""

import math
from statistics import fmean

from pytest_raytrain.gate.change import Change
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.report import comparing


class Audience:
    """Tells the user what a long wait is for. This base class shows nothing."""

    def say(self, line: str) -> None: ...

    def show(self, note: str, left_s: float | None = None) -> None:
        """Shows a note until the next one replaces it. An empty note clears it."""


class Pace:
    """All the sessions of a run share one pace, whose budget counts from when it is made."""

    def __init__(self, audience: Audience | None = None, budget_s: float | None = None) -> None:
        self.audience, self.budget_s = audience or Audience(), budget_s
        self._end = monotonic() + (budget_s or math.inf)
        self._test, self._tests_left, self._began = "", 1, monotonic()
        self._visits_s: list[float] = []

    @property
    def is_spent(self) -> bool:
        return monotonic() >= self._end

    @property
    def share_is_spent(self) -> bool:
        """The present test has an equal share of what was left for the tests of its launch."""
        return monotonic() >= self._began + (self._end - self._began) / self._tests_left

    def begin(self, test: str, tests_left: int) -> None:
        """Starts the clock for a test, which is among the `tests_left`."""
        self._test, self._tests_left, self._began = test, tests_left, monotonic()
        self.show(None)

    def end(self) -> None:
        self._visits_s.append(monotonic() - self._began)

    def show(self, so_far: Change | None) -> None:
        left_s, taken_s = self._end - monotonic(), monotonic() - self._began
        if self._visits_s:
            usual_s = fmean(self._visits_s)
            left_s = min(left_s, (self._tests_left - 1) * usual_s + max(0.0, usual_s - taken_s))
        note = comparing.progress(self._test.partition("::")[2] or self._test, so_far)
        self.audience.show(note, left_s if left_s < math.inf else None)
