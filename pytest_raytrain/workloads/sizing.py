"""How large a case makes its work on a given cluster. It is light to import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster

# One consumer cannot keep up with more cores than these, and Ray lists every file of a stream.
_MOST_FEEDING_CORES = 24


def cores_of(cluster: "Cluster") -> int:
    return max(1, int(cluster.resources.get("CPU", 1)))


def feeding_cores(cluster: "Cluster") -> int:
    """As many as a stream's length and its read-ahead grow with."""
    return min(cores_of(cluster), _MOST_FEEDING_CORES)
