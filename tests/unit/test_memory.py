"""The metric peak_memory_bytes."""

import os
import subprocess
import sys

import psutil
import pytest
from builders import reading, run

from pytest_raytrain.measure.instruments.memory import PeakMemory
from pytest_raytrain.measure.metrics import with_derived
from pytest_raytrain.model.measurement import PEAK_MEMORY

HELD = 200_000_000
PRIVATE = f"held = b'x' * {HELD}"
SHARED = f"import mmap; held = mmap.mmap(-1, {HELD}); held[::4096] = bytes(len(held[::4096]))"


@pytest.mark.parametrize(("code", "counts"), [(PRIVATE, 1), (SHARED, 0)], ids=["private", "shared"])
def test_a_process_that_came_and_went_counts_with_its_private_memory(code, counts):
    memory = PeakMemory([os.getpid()], psutil.pids())
    memory.sample()
    alone, command = memory.bytes, [sys.executable, "-c", f"{code}; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        memory.sample()
        child.communicate(b"\n")
    memory.sample()
    assert round((memory.bytes - alone) / HELD) == counts


def test_the_metric_is_read_off_the_machines_readings():
    measured = run(1.0, 1, machine=reading().but(memory=5))
    derived, metrics = with_derived(measured, {})
    assert (derived.rounds[0].samples, metrics[PEAK_MEMORY].unit) == ({PEAK_MEMORY: [5]}, "B")
