"""Turns torch's work in some steps into counts."""

import math
from collections.abc import Sequence

from pytest_raytrain.measure.counting.totals import Totals, relative_error
from pytest_raytrain.model.counts import TENSOR_BYTES, TENSOR_FLOPS, TENSOR_OPERATIONS, TENSOR_READS
from pytest_raytrain.process.tensors.work import TensorStep
from pytest_raytrain.ray_compat.datasets.steps import Step

_FIELDS = {
    TENSOR_OPERATIONS: "operations",
    TENSOR_BYTES: "bytes",
    TENSOR_FLOPS: "flops",
    TENSOR_READS: "reads",
}


def add_tensor_work(totals: Totals, steps: Sequence[TensorStep], rows: float) -> None:
    """Adds what so many rows would take, at the rate of a loop's steps."""
    for name in _FIELDS:
        _add(totals, name, _after_the_first(steps), rows, is_doubtful=False)


def add_mapped_work(totals: Totals, step: Step, rows: float, *, can_be_repeated: bool) -> None:
    """Adds what so many rows would take, at the rate of a mapped function's first calls.

    A lone call may also load a model, which only a further pass on the same workers would show.
    """
    calls = _after_the_first(step.tensor_steps)
    may_load = len(step.tensor_steps) == 1 and not can_be_repeated
    for name in (TENSOR_BYTES, TENSOR_FLOPS):
        _add(totals, name, calls, rows, is_doubtful=may_load)
    # A call has the same operations whatever its rows, and the cores decide those of a short one.
    if step.batch_rows:
        full = [call for call in calls if call.rows == step.batch_rows]
        for name in (TENSOR_OPERATIONS, TENSOR_READS):
            _add(totals, name, full or calls, rows, is_doubtful=may_load or not full)


def _after_the_first(steps: Sequence[TensorStep]) -> Sequence[TensorStep]:
    """The first step also makes what is made once, such as an optimiser's state."""
    return steps[1:] or steps


def _add(
    totals: Totals, name: str, steps: Sequence[TensorStep], rows: float, *, is_doubtful: bool
) -> None:
    """A doubtful part is its own error, so that no growth of it is sure."""
    if not any(step.by_place for step in steps):
        return
    total, scale, samples = totals[name], rows / sum(step.rows for step in steps), []
    for step in steps:
        parts = {place: getattr(work, _FIELDS[name]) for place, work in step.by_place.items()}
        samples.append((sum(parts.values()), step.rows))
        for (place, line), part in parts.items():
            total.add(place, line, part * scale)
    added = scale * sum(amount for amount, _ in samples)
    total.error = math.hypot(total.error, added * (1 if is_doubtful else relative_error(samples)))
    # A GPU has other kernels than a CPU, and `autocast` may act on one alone.
    devices = {step.device for step in steps} | {total.only_with or "cpu"}
    total.only_with = min(devices - {"cpu"}, default="cpu")
