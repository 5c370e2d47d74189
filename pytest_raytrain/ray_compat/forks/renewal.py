"""Gives a fork its own random seeds and thread counts, as a fresh worker would have."""

import os
import sys

THREADS = "OMP_NUM_THREADS"


def renew() -> None:
    # Python seeds its own generator anew in a fork, and torch seeds a GPU's when CUDA starts.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if THREADS not in os.environ:
        _size_pools_for_the_first_task()


def _size_pools_for_the_first_task() -> None:
    """Ray sets the variable to a task's CPUs, and libraries read it only as they are imported.

    So this stands in for `os.putenv` until Ray has set it for the first time.
    """
    plain = os.putenv

    def putenv(name: bytes, value: bytes) -> None:
        plain(name, value)
        if name == THREADS.encode():
            os.putenv = plain
            if value.isdigit() and int(value) > 1:
                _size_pools(int(value))

    os.putenv = putenv  # type: ignore[assignment]


def _size_pools(threads: int) -> None:
    import pyarrow
    import threadpoolctl

    threadpoolctl.threadpool_limits(threads)
    pyarrow.set_cpu_count(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
