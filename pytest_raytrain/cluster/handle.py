"""What a cluster fixture gives a test."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Ray is connected to it for the length of the test."""

    kind: str
    """`cpu`, `gpu`, `mock-gpu`, `a100` or `custom`."""
    accelerator: Literal["none", "mock", "logical", "real"]
    """Logical GPUs can be scheduled, but have no hardware behind them."""
    address: str
    attached: bool
    """Whether it came from --raytrain-address."""
    resources: dict[str, float]
    """Totals over all nodes, by Ray's names."""
    nodes: list[dict[str, float]]
    """The resources of each node."""

    @property
    def device(self) -> str:
        """Where batches belong: `cuda` or `cpu`."""
        return "cuda" if self.accelerator == "real" else "cpu"
