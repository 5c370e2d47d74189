"""Memory under shuffled ingest at one and at ten times the rows.

Usage: pytest benchmarks/shuffle_memory.py --mock-gpu -s, with -k once and again with -k tenfold.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pytest_raytrain import MakeTrainer, S3Store, Throughput
from pytest_raytrain.workloads import TabularCase

ROWS_PER_FILE = 250_000
FILES_A_WINDOW = 2


def peaks(done: threading.Event) -> tuple[int, int]:
    """Returns the driver's resident bytes, and the most that a task held outside the store."""
    driver, most, task = psutil.Process(), 0, 0
    while not done.wait(0.25):
        most = max(most, driver.memory_info().rss)
        for child in driver.children(recursive=True):
            try:
                if child.name().startswith("ray::MapBatches"):
                    memory = child.memory_info()
                    task = max(task, memory.rss - memory.shared)
            except psutil.Error:
                continue
    return most, task


@pytest.mark.throughput(max_rounds=1)
@pytest.mark.parametrize("files", [8, 80], ids=["once", "tenfold"])
def test_windowed(
    throughput: Throughput, make_trainer: MakeTrainer, s3_store: S3Store, files: int
) -> None:
    # The step makes the consumer the slower side, which is when memory could pile up.
    case = TabularCase(
        files=files,
        rows_per_file=ROWS_PER_FILE,
        windows=files // FILES_A_WINDOW,
        batch_size=50_000,
        step_s=0.2,
        epochs=1,
    )
    done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(peaks, done)
        try:
            measured = throughput.fit(case.prepare(s3_store, make_trainer))
        finally:
            done.set()
    driver, task = sampling.result()
    store = measured.metrics["peak_object_store_bytes"]
    print(
        f"\n{measured.rows:,} rows: at most {driver / 1e6:,.0f} MB in the driver, "
        f"{store / 1e6:,.0f} MB in the object store and {task / 1e6:,.0f} MB in a window's task."
    )
    assert measured.rows == files * ROWS_PER_FILE
