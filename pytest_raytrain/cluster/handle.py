"""What a cluster fixture gives a test."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Ray is connected to this cluster for the length of the test."""

    kind: str
    """This is `cpu`, `gpu`, `mock-gpu`, `a100` or `custom`."""
    accelerator: Literal["none", "mock", "logical", "real"]
    """Logical GPUs can be scheduled, but have no hardware behind them."""
    address: str
    attached: bool
    """This is true if the cluster came from --raytrain-address."""
    resources: dict[str, float]
    """These are the totals over all nodes, by Ray's names."""
    nodes: list[dict[str, float]]
    """These are the resources of each node."""

    @property
    def device(self) -> str:
        """Batches belong on this device, which is `cuda` or `cpu`."""
        return "cuda" if self.accelerator == "real" else "cpu"
