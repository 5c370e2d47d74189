"""Pods, quotas and sandboxes, on readings in the form that their kernels give."""

import itertools
import os
import time
from collections import namedtuple
from types import SimpleNamespace

import psutil
import pytest
from builders import measurement, reading, result_of, run

from pytest_raytrain import Cluster, RaytrainError
from pytest_raytrain.cluster import local
from pytest_raytrain.cluster.shape import Shape
from pytest_raytrain.compare.suspension import overdrawn_s
from pytest_raytrain.measure import machine
from pytest_raytrain.measure.instruments import cpu_use, sampler
from pytest_raytrain.measure.instruments.cpu_use import Snapshot
from pytest_raytrain.model.measurement import Reading
from pytest_raytrain.model.readings import cpu_share
from pytest_raytrain.plugin.gating.keys import machine_name
from pytest_raytrain.report.run import warnings
from pytest_raytrain.workloads import IngestCase

Times = namedtuple("Times", "user system idle iowait steal")


@pytest.mark.parametrize(
    ("cores", "gib", "cpus"), [(64, 8, 8), (64, 16, 20), (64, 256, 64), (2, 3, 2), (1, 3, 1)]
)
def test_a_cluster_has_no_more_cpus_than_its_memory_has_room_for_workers(
    monkeypatch, tmp_path, cores, gib, cpus
):
    monkeypatch.setattr(local, "cpu_limit", lambda: cores)
    monkeypatch.setattr(local, "memory_limit", lambda: gib * 2**30)
    monkeypatch.setattr(local, "_SHARED", tmp_path / "none")
    assert local.node_arguments(Shape(kind="cpu"))["num_cpus"] == cpus


def test_the_workers_count_when_a_case_is_checked_against_the_memory():
    def cluster(cpus):
        node = {"CPU": cpus, "object_store_memory": 2e9, "memory": 5e9}
        return Cluster(
            kind="cpu", accelerator="none", address="", attached=True, resources=node, nodes=[node]
        )

    IngestCase(batch_size=256).check_memory(cluster(4))
    with pytest.raises(RaytrainError, match=r"largest has 0\.0 GB beside its workers"):
        IngestCase(batch_size=256).check_memory(cluster(64))


def test_a_quota_of_four_and_four_pinned_cores_are_two_classes(monkeypatch):
    def name(cores, quota):
        monkeypatch.setattr(machine, "allowed_cpus", lambda: range(cores))
        monkeypatch.setattr(machine, "_cgroups", lambda *_: [machine.Path("/pod")])
        files = {"cpu.max": f"{quota} 100000"}
        monkeypatch.setattr(machine, "_read", lambda path: files.get(path.name, ""))
        return machine_name(machine.local_facts() | {"cpu": "a", "memory": "8GiB"})

    assert name(64, 400_000) == name(16, 400_000) == "a-4c-quota-8gib"
    assert name(4, "max") == name(4, 400_000) == "a-4c-8gib"


@pytest.mark.parametrize(
    ("seconds", "used_s", "waits_s"), [(0.04, 0.4, 0.06), (0.04, 0.1, 0), (30, 240, 0.2)]
)
def test_a_side_waits_out_the_quota_that_its_slice_overdrew(seconds, used_s, waits_s):
    start, end = Snapshot(5, 0, 0, container=7), Snapshot(5 + seconds, 0, 0, container=7 + used_s)
    assert overdrawn_s(start, end, quota=4) == pytest.approx(waits_s)


def a_sleep_as_read(monkeypatch, listed):
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: listed())
    for module in (cpu_use, sampler):
        monkeypatch.setattr(module, "allowed_cpus", lambda: list(range(16)))
    monkeypatch.setattr(cpu_use, "cpu_limit", lambda: 16.0)
    monkeypatch.setattr(cpu_use, "cgroup_seconds", lambda: None)
    reader = sampler.Sampler([os.getpid()])
    reader.start()
    while len(next(iter(reader._times.values()))) < 5:
        assert reader._thread.is_alive()
        time.sleep(0.05)
    return Reading(**reader.stop())


def test_under_lxcfs_the_cpus_that_the_kernel_lists_are_the_machine(monkeypatch):
    found = a_sleep_as_read(monkeypatch, lambda: [Times(1, 1, time.monotonic(), 0, 0)] * 4)
    assert (found.cpus, cpu_share(found) < 0.3, found.coarse) == (4, True, None)


def test_under_gvisor_a_sleep_is_no_work_and_what_cannot_be_read_is_left_out(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "thread_time", lambda: next(ticks) // 25 / 100)
    unshared = SimpleNamespace(rss=9, shared=0)
    monkeypatch.setattr(psutil._pslinux.Process, "memory_info", lambda _: unshared)
    found = a_sleep_as_read(monkeypatch, lambda: [Times(0, 0, 0, 0, 0)] * 16)
    assert (found.coarse, found.probes, found.memory, found.own < 1) == (True, {}, None, True)


def test_coarse_clocks_are_mentioned_once_a_run():
    unread = measurement(run(1.0, machine=reading().but(probes={}, coarse=True)))
    results = [result_of(unread, unread)] * 3
    assert results[0].note == "inconclusive, with the machine's speed unknown"
    (said,) = warnings(results, complete=True)
    assert "as under gVisor" in said
