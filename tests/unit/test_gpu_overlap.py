"""A loop that queues work on a GPU, on a virtual clock. `test_cuda.py` has it on a real one."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_raytrain import metered, timed
from pytest_raytrain.measure.events import Events
from pytest_raytrain.measure.fits.rounds import run_of
from pytest_raytrain.measure.ranks.meter import Meter
from pytest_raytrain.measure.ranks.metered import observing


class Cuda:
    """What `torch.cuda` is to the meter."""

    def __init__(self):
        self.now = 0.0
        self.stream = self.Stream(0)
        self.is_initialized, self.is_current_stream_capturing = (lambda: True), bool
        self.max_memory_allocated, self.current_stream = int, lambda: self.stream

    def Stream(self, device, priority=0):
        return SimpleNamespace(device=device, busy_until=0.0)

    def Event(self, enable_timing):
        event = SimpleNamespace(at=None)
        event.record = lambda stream: setattr(event, "at", max(self.now, stream.busy_until))
        event.query = lambda: event.at <= self.now
        event.synchronize = lambda: self.sleep(max(0, event.at - self.now))
        event.elapsed_time = lambda later: 1000 * (later.at - event.at)
        return event

    def synchronize(self):
        self.now = max(self.now, self.stream.busy_until)

    def sleep(self, seconds):
        self.now += seconds

    def queue(self, seconds):
        self.stream.busy_until = max(self.now, self.stream.busy_until) + seconds


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=Cuda()))
    return sys.modules["torch"].cuda


def last_round(cuda, load_s, step):
    def batches():
        for _ in range(35):
            cuda.sleep(load_s)
            yield np.zeros(1)

    meter = Meter(lambda: cuda.now, lambda index: None)
    with observing(Events(lambda: cuda.now, [meter])):
        for _ in metered(batches(), round_steps=10):
            step()
    return run_of([meter.finish()], {}, {})[0].rounds[-1]


@pytest.mark.parametrize(
    ("load_s", "gpu_s", "seconds", "starved_s"),
    # Only a round's first batch is loaded while the GPU has nothing to do.
    [(0, 2, 20, 0), (1, 2, 21, 1), (3, 2, 32, 12)],
)
def test_the_loader_runs_while_the_gpu_does(cuda, load_s, gpu_s, seconds, starved_s):
    round_ = last_round(cuda, load_s, lambda: cuda.queue(gpu_s))
    assert (round_.seconds, round_.stages.starved) == (seconds, starved_s)
    assert round_.stages.consumer == {"step": 10 * gpu_s}


def test_a_step_that_waits_for_the_gpu_loses_that_overlap(cuda):
    round_ = last_round(cuda, 1, lambda: (cuda.queue(2), cuda.synchronize()))
    assert (round_.seconds, round_.stages.starved) == (30, 10)


def test_a_timed_block_has_the_gpus_time_and_waits_for_nothing(cuda):
    def step():
        with timed("forward"):
            cuda.queue(0.5)
        with timed("log"):
            cuda.sleep(0.25)
        cuda.queue(1.5)

    round_ = last_round(cuda, 1, step)
    assert (round_.seconds, round_.samples["forward_s"]) == (21, [0.5])
    assert round_.samples["log_s"] == [0.25]
    assert round_.stages.consumer == {"forward": 5, "log": 2.5, "step": 12.5}
