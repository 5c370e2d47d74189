"""The bounds on the size of a case's work."""

import math
from typing import TYPE_CHECKING

from pytest_raytrain.errors import RaytrainError

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster

# One consumer cannot keep up with more cores than these, and Ray lists every file of a stream.
_MOST_FEEDING_CORES = 24


def check_minimums(case: object, **minimums: int) -> None:
    """Raises unless each named field of a case is finite and at least that large."""
    for name, minimum in minimums.items():
        if not minimum <= (value := getattr(case, name)) < math.inf:
            raise RaytrainError(f"{name} must be {minimum} or more, not {value}.")


def cores_of(cluster: "Cluster") -> int:
    return max(1, int(cluster.resources.get("CPU", 1)))


def feeding_cores(cluster: "Cluster") -> int:
    """Returns the number of cores that a stream's length and its read-ahead are sized for."""
    return min(cores_of(cluster), _MOST_FEEDING_CORES)
