"""What the harness adds to a round: the same loop, measured and bare, in alternation."""

import gc
import math
import os
import time
from functools import partial
from statistics import fmean, stdev

from benchmarks.gate_accuracy.pipelines import batches
from pytest_raytrain.cluster.connection import ClusterConnection
from pytest_raytrain.cluster.pool import ClusterPool
from pytest_raytrain.cluster.shape import local_shape
from pytest_raytrain.measure.batches import time_batches
from pytest_raytrain.measure.loop import Harness, take_rounds
from pytest_raytrain.measure.sources import passes
from pytest_raytrain.process.watchdog import watch


def _bare(_: ClusterConnection) -> float:
    time.sleep(0.2)  # As long as the harness takes to start its sampler.
    gc.collect()
    start = time.perf_counter()
    for _batch in batches("cpu", "same"):
        pass
    return time.perf_counter() - start


def _measured(connection: ClusterConnection) -> float:
    with watch(connection.trouble):
        source = passes(lambda _: time_batches(partial(batches, "cpu", "same"), 0, None), None)
        harness = Harness(timeout_s=60, location=connection, once=True)
        (record,) = take_rounds(source, harness, bool)
    return record.run.rounds[0].seconds


def overhead(pairs: int) -> None:
    """On the CPU-bound pipeline, which has no idle core for the harness to use."""
    pool = ClusterPool(None, os.environ, 60)
    try:
        with pool.connect(local_shape("cpu")) as connection:
            _bare(connection)
            ratios = []
            for pair in range(pairs):
                order = (_bare, _measured) if pair % 2 else (_measured, _bare)
                seconds = {take: take(connection) for take in order}
                ratios.append(math.log(seconds[_measured] / seconds[_bare]))
    finally:
        pool.close()
    mean, error = fmean(ratios), 1.96 * stdev(ratios) / math.sqrt(pairs)
    print(f"The harness adds {math.expm1(mean):.1%} ± {error:.1%} to a round ({pairs} pairs, 95%).")
