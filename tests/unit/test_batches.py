"""Counting rows, and timing a pass."""

import signal
import sys
import threading
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from pytest_raytrain import RaytrainError
from pytest_raytrain.measure import batches
from pytest_raytrain.measure.rows import size
from pytest_raytrain.model.stage_seconds import STEP, WAITED, StageTotals
from pytest_raytrain.process.watchdog import deadline, watch


@pytest.mark.parametrize(
    "batch",
    [
        {"image": np.zeros((5, 3)), "name": list("abcde"), "epoch": 1},
        {"nested": {"ids": torch.zeros(5, 9)}, "loss": torch.tensor(1.0)},
        (torch.zeros(5, 3), torch.zeros(5)),
        [torch.zeros(5, 3), torch.zeros(5)],
        torch.zeros(5, 2),
        pa.table({"a": range(5), "b": range(5)}),
        pd.DataFrame({"a": range(5), "b": range(5)}),
        list("abcde"),
        [{"id": 1}] * 5,
    ],
)
def test_batches_are_counted(batch):
    assert size(batch) == 5


@pytest.mark.parametrize(
    "batch",
    [
        object(),
        "text",
        5,
        {},
        {"a": np.zeros(2), "b": np.zeros(3)},
        [np.zeros(3)] * 5,
        [np.zeros((3, 4, side)) for side in (5, 6)],
    ],
)
def test_an_unclear_batch_asks_for_count(batch):
    with pytest.raises(RaytrainError, match="Pass count="):
        size(batch)


@pytest.mark.parametrize("rows", [None, True, -1, 1.5, "3", float("nan"), [1]])
def test_rows_must_be_a_whole_number(rows):
    with pytest.raises(RaytrainError, match="must return the rows"):
        batches.time_call(lambda: rows)


@pytest.mark.parametrize("rows", [3, 3.0, np.int64(3), torch.tensor(3)])
def test_any_kind_of_whole_number_will_do(rows):
    assert batches.time_call(lambda: rows).rows == 3


def test_the_first_wait_is_reported_apart_and_stays_in_the_total(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(batches, "monotonic", lambda: now[0])
    monkeypatch.setattr(batches.time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))

    def stream():
        for wait in (5, 1, 2):
            now[0] += wait
            yield "ab"

    samples = {"first_batch_s": 5, "p99_batch_wait_s": 2, "accelerator_utilisation": 30 / 33}
    stage_totals = StageTotals(seconds={STEP: 30, WAITED: 8})
    assert batches.time_batches(stream, 10, len) == batches.TimedPass(
        6, 38, 3, samples, stage_totals
    )


def test_the_outer_of_two_watchdogs_gets_its_say():
    with (
        pytest.raises(RaytrainError, match=r"(?s)Outer did not finish.*time\.sleep\(60\)"),
        watch(deadline(0.1, "Outer")),
        watch(deadline(60, "Inner")),
    ):
        time.sleep(60)


def test_a_watchdog_lets_ctrl_c_through():
    with pytest.raises(KeyboardInterrupt), watch(lambda: None):
        raise KeyboardInterrupt


@pytest.mark.parametrize("error", [None, ValueError("The check took the request away.")])
def test_an_interrupt_that_comes_as_the_block_ends_does_not_end_the_run(monkeypatch, error):
    """The signal is held back, and then delivered at each call on the way out of the watch."""
    has_reason = threading.Event()
    monkeypatch.setattr(signal, "pthread_kill", lambda *_: has_reason.set())

    def deliver(frame, _event, _argument):
        handler = signal.getsignal(signal.SIGUSR2)
        if frame.f_code is not wait.__code__ and callable(handler):
            handler(signal.SIGUSR2, frame)

    def wait():
        with watch(lambda: "It can never be met."):
            assert has_reason.wait(30)
            sys.setprofile(deliver)
            if error:
                raise error

    raised = None
    try:
        wait()
    except BaseException as escaped:
        raised = escaped
    finally:
        sys.setprofile(None)
    assert repr(raised) == "RaytrainError('It can never be met.')"


DATASET = type("Dataset", (), {"__module__": "ray.data.dataset"})()


@pytest.mark.parametrize(
    ("returned", "remedy"),
    [(None, r"throughput\.job"), (DATASET, r"dataset\.iter_batches")],
    ids=["a-write", "a-dataset"],
)
def test_a_function_that_gives_no_batches_is_told_what_to_use(returned, remedy):
    with pytest.raises(RaytrainError, match=remedy):
        batches.time_batches(lambda: returned, 0, None)
