"""Turns torch's work in some steps into counts."""

import math
from collections.abc import Sequence

from pytest_raytrain.measure.counting.totals import Totals, relative_error
from pytest_raytrain.model.counts import TENSOR_BYTES, TENSOR_FLOPS, TENSOR_OPERATIONS, TENSOR_READS
from pytest_raytrain.process.tensors.work import TensorStep

_FIELDS = {
    TENSOR_OPERATIONS: "operations",
    TENSOR_BYTES: "bytes",
    TENSOR_FLOPS: "flops",
    TENSOR_READS: "reads",
}


def add_tensor_work(
    totals: Totals, steps: Sequence[TensorStep], rows: float, *, has_fixed_batches: bool = True
) -> None:
    """Adds what so many rows would take, at the rate of these steps."""
    # The first step also makes what is made once, such as an optimiser's state.
    steps = steps[1:] or steps
    if not any(step.by_place for step in steps):
        return
    scale = rows / sum(step.rows for step in steps)
    for name, field in _FIELDS.items():
        # A step has the same operations whatever its rows.
        if name in (TENSOR_OPERATIONS, TENSOR_READS) and not has_fixed_batches:
            continue
        total, samples = totals[name], []
        for step in steps:
            parts = {place: getattr(work, field) for place, work in step.by_place.items()}
            samples.append((sum(parts.values()), step.rows))
            for (place, line), part in parts.items():
                total.add(place, line, part * scale)
        added = scale * sum(amount for amount, _ in samples)
        total.error = math.hypot(total.error, added * relative_error(samples))
        # A GPU has other kernels than a CPU, and `autocast` may act on one alone.
        devices = {step.device for step in steps} | {total.only_with or "cpu"}
        total.only_with = min(devices - {"cpu"}, default="cpu")
