"""What the harness adds to a round: the same loop, measured and bare, in alternation."""

import gc
import math
import os
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, stdev
from typing import NoReturn

from benchmarks.gate_accuracy.pipelines import batches
from pytest_raytrain.cluster.lease import Lease
from pytest_raytrain.cluster.pool import ClusterPool
from pytest_raytrain.cluster.shape import local_shape
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.measure.throughput import Throughput
from pytest_raytrain.measure.usage import Usage
from pytest_raytrain.process.watchdog import watch


@dataclass
class _OneRound:
    lease: Lease
    timeout_s: float = 60
    warm_up: bool = False
    usage: Usage = field(default_factory=Usage)

    def give_up(self, reason: str) -> None:
        sys.exit(reason)

    def begin(self) -> Lease:
        return self.lease

    def enough(self, measurement: Measurement) -> bool:
        return True

    def fit(self, *arguments: object) -> NoReturn:
        raise NotImplementedError("Only rounds of ingest are timed here.")

    enough_fits = enough


def _bare(_: Lease) -> float:
    time.sleep(0.2)  # As long as the harness takes to start its sampler.
    gc.collect()
    start = time.perf_counter()
    for _batch in batches("cpu", "same"):
        pass
    return time.perf_counter() - start


def _measured(lease: Lease) -> float:
    with watch(lease.trouble):
        return Throughput(_OneRound(lease)).ingest(partial(batches, "cpu", "same")).seconds


def overhead(pairs: int) -> None:
    """On the CPU-bound pipeline, which has no idle core for the harness to use."""
    pool = ClusterPool(None, os.environ, 60)
    try:
        with pool.lease(local_shape("cpu")) as lease:
            _bare(lease)
            ratios = []
            for pair in range(pairs):
                order = (_bare, _measured) if pair % 2 else (_measured, _bare)
                seconds = {take: take(lease) for take in order}
                ratios.append(math.log(seconds[_measured] / seconds[_bare]))
    finally:
        pool.close()
    mean, error = fmean(ratios), 1.96 * stdev(ratios) / math.sqrt(pairs)
    print(f"The harness adds {math.expm1(mean):.1%} ± {error:.1%} to a round ({pairs} pairs, 95%).")
