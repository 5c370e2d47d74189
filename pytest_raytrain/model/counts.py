"""The counts: work that does not depend on the machine's speed, each for one row of the test."""

from typing import NamedTuple

READ_BYTES, OPERATOR_BYTES, OPERATOR_ROWS = "read_bytes", "operator_bytes", "operator_rows"
PIPELINE_RUNS = "pipeline_runs"
STORE_REQUESTS, STORE_BYTES = "store_requests", "store_bytes"
TENSOR_OPERATIONS, TENSOR_BYTES = "tensor_operations", "tensor_bytes"
TENSOR_FLOPS, TENSOR_READS = "tensor_flops", "tensor_reads"

# A count that has grown by this part fails its test.
TOLERANCE = 0.5
# A count that has changed by less is not worth a reader's time.
NEGLIGIBLE = 0.02
# A stream or a training has no size of its own, so its counts are weighed as those of these rows.
NOMINAL_ROWS = 1000


class CountKind(NamedTuple):
    unit: str
    library: str
    """Another version of this package may give another figure for the same code."""
    least_cost: float
    """A smaller growth over the whole work costs about a millisecond, and fails no test."""


# A cause comes before what follows from it, and reports keep to this order.
COUNTS = {
    PIPELINE_RUNS: CountKind("runs", "ray", least_cost=1000),
    READ_BYTES: CountKind("bytes", "ray", least_cost=1e5),
    OPERATOR_BYTES: CountKind("bytes", "ray", least_cost=1e5),
    OPERATOR_ROWS: CountKind("rows", "ray", least_cost=1000),
    STORE_REQUESTS: CountKind("requests", "ray", least_cost=20),
    STORE_BYTES: CountKind("bytes", "ray", least_cost=1e5),
    TENSOR_BYTES: CountKind("bytes", "torch", least_cost=1e6),
    TENSOR_FLOPS: CountKind("FLOPs", "torch", least_cost=1e7),
    TENSOR_OPERATIONS: CountKind("operations", "torch", least_cost=100),
    # Logging a loss is ordinary, so these fail only a test that gates them.
    TENSOR_READS: CountKind("reads", "torch", least_cost=float("inf")),
}
