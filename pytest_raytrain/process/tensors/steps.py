"""Counts torch's work in a few steps. This module imports only the standard library."""

import contextlib
import sys
from collections.abc import Iterator

from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.process.tensors.work import TensorStep

# Counting slows every operation, so only the first steps are counted.
MOST_STEPS = 9


class StepCounter:
    """A step begins and ends in one thread, and only that thread's operations are counted."""

    def __init__(self) -> None:
        self.steps: list[TensorStep] = []
        self._running: TensorStep | None = None
        self._counting = contextlib.ExitStack()

    def begin(self, *, continues: bool = False) -> bool:
        """Returns False, and does nothing, during a step and once there are enough.

        A step that `continues` adds to the last one.
        """
        if self._running or (len(self.steps) >= MOST_STEPS and not continues):
            return False
        step = self._running = self.steps.pop() if continues else TensorStep()
        self._counting.enter_context(once_imported("torch", lambda: _counting(step)))
        return True

    def end(self, rows: int) -> None:
        """A step without rows is discarded."""
        self._counting.close()
        step, self._running = self._running, None
        if step and rows:
            step.rows = rows
            self.steps.append(step)


@contextlib.contextmanager
def _counting(step: TensorStep) -> Iterator[None]:
    # Without this method, torch would run compiled code eagerly under our mode, and from then on.
    modes = sys.modules.get("torch.utils._python_dispatch")
    if not (modes and hasattr(modes.TorchDispatchMode, "ignore_compile_internals")):
        yield
        return
    from pytest_raytrain.process.tensors.mode import counting

    with counting(step):
        yield
