"""Five loaders in turn, over the same photographs in the same store."""

import gc
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median
from typing import Any

import pytest

from benchmarks.ingest_speed.rivals import BATCH, TRANSFORM, FromMemory, FromStore, Passes
from pytest_raytrain import Cluster, ImageCorpus
from pytest_raytrain.measure.batches import TimedPass, time_batches
from pytest_raytrain.storage.corpus import parquet_of
from pytest_raytrain.storage.store import read_object
from pytest_raytrain.workloads import s3_parquet, s3_tuned

ROWS, ROUNDS = 2048, 6
REFERENCE, TUNED, PLAIN = "`s3_parquet`", "`s3_tuned`", "DataLoader, reference transform"


def loaders(corpus: ImageCorpus) -> dict[str, Callable[[], Iterable[Any]]]:
    files = parquet_of(corpus, "train", ROWS)
    images = [read_object(corpus.store, *path.split("/", 1)) for path in corpus.jpeg_files()]
    reference, tuned = (
        partial(make(corpus, rows=ROWS, transform=TRANSFORM).iter_torch_batches, batch_size=BATCH)
        for make in (s3_parquet, s3_tuned)
    )
    return {
        REFERENCE: reference,
        PLAIN: Passes(FromStore(corpus, files, tuned=False)),
        TUNED: tuned,
        "DataLoader, tuned decode": Passes(FromStore(corpus, files, tuned=True)),
        "The limit": Passes(FromMemory(images, ROWS)),
    }


@pytest.mark.filterwarnings("ignore:The maximum number of concurrent tasks for 'ListFiles'")
def test_race(ray_cpu_cluster: Cluster, image_corpus: ImageCorpus) -> None:
    entrants = loaders(image_corpus)
    passes: dict[str, list[TimedPass]] = {name: [] for name in entrants}
    for round_ in range(ROUNDS + 1):
        for name in list(entrants)[:: -1 if round_ % 2 else 1]:
            gc.collect()
            done = time_batches(entrants[name], 0, None)
            assert done.rows == ROWS
            passes[name] += [done] * (round_ > 0)  # The first warms up.
    rates = {name: ROWS * ROUNDS / sum(p.seconds for p in own) for name, own in passes.items()}
    first = {name: median(p.samples["first_batch_s"] for p in own) for name, own in passes.items()}
    print("\n\n| Loader | rows/s | Range | Of the reference | First batch |\n" + "|---" * 5 + "|")
    for name, own in passes.items():
        each = [ROWS / one.seconds for one in own]
        print(
            f"| {name} | {rates[name]:,.0f} | {min(each):,.0f} to {max(each):,.0f} "
            f"| {rates[name] / rates[REFERENCE]:.2f}× | {first[name]:.2f} s |"
        )
    over_plain, first_share = rates[TUNED] / rates[PLAIN], first[TUNED] / first[REFERENCE]
    print(f"\nTuned: {over_plain:.2f}× the plain DataLoader; first batch in {first_share:.0%}.")
    assert rates[TUNED] >= 2.2 * rates[REFERENCE]
    assert over_plain >= 1.3
    assert first_share <= 0.25
