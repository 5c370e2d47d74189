"""What torch did in one step."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class TensorWork:
    operations: int = 0
    bytes: int = 0
    flops: int = 0
    reads: int = 0
    """The CPU took a value from a tensor this often, for which it would wait on a GPU."""


@dataclass
class TensorStep:
    rows: int = 0
    by_place: dict[tuple[str, str | None], TensorWork] = field(
        default_factory=lambda: defaultdict(TensorWork)
    )
    """The key is the operation with its module or function, and the user's `file:line`."""
    device: str = "cpu"
    counting_s: float = 0.0
    """Counting added at least this much to the step's time."""
