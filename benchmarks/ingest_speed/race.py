"""Six loaders in turn, in their steady state, over the same photographs in the same store."""

import gc
import itertools
import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median, stdev
from typing import Any

import pytest
import torch
from scipy import stats

from benchmarks.ingest_speed.rivals import (
    BATCH,
    TRANSFORM,
    FromMemory,
    FromStore,
    WithDataLoader,
    with_spdl,
)
from pytest_raytrain import Cluster, ImageCorpus
from pytest_raytrain.measure.streams.timing import time_stream
from pytest_raytrain.storage.corpus import parquet_of
from pytest_raytrain.storage.store import read_object
from pytest_raytrain.workloads import IngestCase

ROWS, TURNS, TURN_S = 10**6, 8, 3
# The reference is far behind, and its turn takes as long as all the others'.
REFERENCE_TURNS = 3
REFERENCE, TUNED, LIMIT = "`s3_parquet`", "`s3_tuned`", "The limit"
# This time allows for what a loader had prefetched, or is still ending, when the next one starts.
_REST_S = 0.5


@dataclass
class Turn:
    first_batch_s: float
    rows: int = 0
    seconds: float = 0.0


def loaders(corpus: ImageCorpus, cluster: Cluster) -> dict[str, Callable[[], Iterable[Any]]]:
    from_store = partial(FromStore, corpus, parquet_of(corpus, "train", ROWS))
    images = [read_object(corpus.store, *path.split("/", 1)) for path in corpus.jpeg_files()]
    case = partial(IngestCase, transform=TRANSFORM, batch_size=BATCH, measure="stream")
    return {
        REFERENCE: case(loader="s3_parquet").prepare(corpus, cluster),
        "DataLoader, reference transform": WithDataLoader(from_store(tuned=False)),
        "DataLoader, tuned decode": WithDataLoader(from_store(tuned=True)),
        "SPDL, tuned decode": partial(with_spdl, from_store(tuned=True)),
        TUNED: case(loader="s3_tuned").prepare(corpus, cluster),
        LIMIT: WithDataLoader(FromMemory(images, ROWS)),
    }


def take_turn(make: Callable[[], Iterable[Any]], seconds: float) -> Turn:
    gc.collect()
    time.sleep(_REST_S)
    with closing(time_stream(make, 0, None)) as stretches:
        timed = (stretch.timed for stretch in stretches if stretch)
        turn = Turn(next(timed).samples["first_batch_s"])
        for part in itertools.takewhile(lambda _: turn.seconds < seconds, timed):
            turn.rows, turn.seconds = turn.rows + part.rows, turn.seconds + part.seconds
    return turn


def ratio(turns: list[Turn], others: list[Turn]) -> tuple[float, float]:
    """Returns the mean ratio of the two loaders' rates, turn by turn, and its 95% margin."""
    logs = [
        math.log(turn.rows / turn.seconds * other.seconds / other.rows)
        for turn, other in zip(turns, others, strict=False)
    ]
    error = stats.t.ppf(0.975, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    return math.exp(fmean(logs)), math.exp(fmean(logs)) * float(error)


@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
def test_race(ray_cpu_cluster: Cluster, image_corpus: ImageCorpus) -> None:
    torch.set_num_threads(1)  # As in the others' processes, for SPDL's threads in this one.
    entrants = loaders(image_corpus, ray_cpu_cluster)
    turns: dict[str, list[Turn]] = {name: [] for name in entrants}
    for name in entrants.keys() - {REFERENCE, TUNED}:
        next(iter(entrants[name]()))  # Its processes start, and import.
    for number in range(TURNS):
        for name in list(entrants)[:: -1 if number % 2 else 1]:
            if name == REFERENCE and number >= REFERENCE_TURNS:
                continue
            if name in (REFERENCE, TUNED):  # Ending a stream ends the workers that it ran on.
                IngestCase(loader="s3_tuned").start_workers(ray_cpu_cluster)
            turns[name].append(take_turn(entrants[name], TURN_S))
        latest = [taken[number] for taken in turns.values() if number < len(taken)]
        print(*(round(turn.rows / turn.seconds) for turn in latest), flush=True)
    print("\n| Loader | rows/s | Of the limit | Of `s3_tuned` | First batch |\n" + "|---" * 5 + "|")
    for name, taken in turns.items():
        rate = sum(turn.rows for turn in taken) / sum(turn.seconds for turn in taken)
        shares = ["{:.0%} ± {:.0%}".format(*ratio(taken, turns[other])) for other in (LIMIT, TUNED)]
        first = median(turn.first_batch_s for turn in taken)
        print(f"| {name} | {rate:,.0f} | {' | '.join(shares)} | {first:.2f} s |")
