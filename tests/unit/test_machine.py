"""The machine class, and who gets the blame for CPU use."""

import os
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from builders import reading, write_files

from pytest_raytrain.cluster.attached.node_probe import combine
from pytest_raytrain.measure import machine
from pytest_raytrain.measure.instruments import cpu_use
from pytest_raytrain.measure.instruments.cpu_use import Snapshot, between
from pytest_raytrain.measure.instruments.probe import LocalProbe


def test_the_processor_is_named_without_its_clock_speed():
    text = "cpu family\t: 6\nmodel\t\t: 85\n"
    text += "model name\t: Intel(R) Xeon(R) CPU @ {}GHz\ncpu MHz\t: {}\n"
    names = {machine.cpu_model(text.format(*speeds)) for speeds in [(2.0, 1999), (2.3, 3100)]}
    assert names == {"Intel Xeon 6 85"}


@pytest.mark.parametrize(
    ("gib", "nominal"), [(15.2, 16), (15.7, 16), (16, 16), (23.4, 24), (23.6, 24), (747, 768)]
)
def test_memory_is_its_nominal_size(gib, nominal):
    assert machine.nominal_gib(int(gib * 2**30)) == nominal


@pytest.mark.parametrize(
    "files",
    [
        {
            "self": b"0::/a/b\n",
            "a/b/cpu.max": b"max 100000",
            "a/cpu.max": b"50000 100000",
            "a/b/memory.max": b"1048576",
        },
        {
            "self": b"3:cpu,cpuacct:/docker/x\n2:memory:/docker/x\n",
            "cpu/cpu.cfs_quota_us": b"50000",
            "cpu/cpu.cfs_period_us": b"100000",
            "memory/memory.limit_in_bytes": b"1048576",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_count(tmp_path, files):
    write_files(tmp_path, files)
    assert machine.cpu_limit(tmp_path, tmp_path / "self") == 0.5
    assert machine.memory_limit(tmp_path, tmp_path / "self") == 2**20


@pytest.mark.parametrize(
    "files",
    [
        {
            "self": b"0::/",
            "memory.max": b"1000",
            "memory.current": b"900",
            "memory.stat": b"anon 600\nactive_file 100\ninactive_file 200",
        },
        {
            "self": b"4:memory:/",
            "memory/memory.limit_in_bytes": b"1000",
            "memory/memory.usage_in_bytes": b"900",
            "memory/memory.stat": b"inactive_file 1\ntotal_active_file 0\ntotal_inactive_file 300",
        },
    ],
    ids=["version-2", "version-1"],
)
def test_what_a_cgroup_has_left_includes_cached_files(tmp_path, files):
    assert machine.memory_available(write_files(tmp_path, files), tmp_path / "self") == 400


def test_affinity_counts():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert float(machine.local_facts()["cores"]) <= 1
    finally:
        os.sched_setaffinity(0, before)


def test_the_order_of_nodes_does_not_matter():
    nodes = [{"cpu": "a"}, {"cpu": "b"}, {"cpu": "a"}]
    expected = {"cpu": "a + b", "nodes": "2 + 1"}
    assert machine.cluster_facts(nodes) == machine.cluster_facts(nodes[1:] + nodes[:1]) == expected


def use(cpus=2, limit=None, container=None, **end):
    start = Snapshot(0, 0, 0, container=container and 0.0)
    return between(
        start,
        Snapshot(**{"clock": 10, "steal": 0, **end}, container=container),
        cpus,
        limit or cpus,
    )


def test_a_neighbour_is_told_from_our_own_work():
    found = use(idle=0, ours={1: 7, 2: 6}, foreign={3: (4, 3)})
    assert (found["own"], found["busiest"]) == (1.3, 0.7)
    assert found["others"] == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize(
    ("threads", "waited"),
    [({5: (10, 0.1)}, 0.01), ({5: (6, 1), 6: (4, 2)}, 0.3), ({5: (5, 0)}, 0.5), ({}, 1)],
    ids=["kept-its-core", "waited", "half-have-ended", "all-have-ended"],
)
def test_how_long_our_threads_waited(threads, waited):
    found = use(idle=0, ours={1: 10}, threads=threads, foreign={3: (10, 0)})
    assert found["waited"] == pytest.approx(waited, abs=0.01)


def test_a_thread_that_hardly_ran_before_it_ended_hardly_waited():
    found = use(idle=0, ours={1: 0.1}, threads={}, foreign={3: (19.9, 0)})
    assert found["waited"] == pytest.approx(0.03, abs=0.01)


def test_a_short_sleep_uses_no_cpu_whatever_the_sampler_and_the_kernels_ticks_do():
    found = use(clock=0.02, idle=0.02, sampler=0.01, ours={1: 0.0002})
    assert (found["own"], found["busiest"]) == (0.01, 0.01)


def test_real_threads_that_share_a_core_are_seen_to_wait():
    spin = "import os, time\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\ninput()\n"
    spin += "while time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    children = [subprocess.Popen([sys.executable, "-c", spin], **pipes) for _ in range(2)]
    roots = [child.pid for child in children]
    first = cpu_use.first_snapshot(roots)
    for child in children:
        child.stdin.write(b"\n")
    assert all(child.stdout.readline() for child in children)
    second = cpu_use.second_snapshot(roots, first)
    for child in children:
        child.communicate(b"\n")
    assert all(second.ours[pid] >= 0.3 for pid in roots)
    assert sum(second.threads[pid][1] for pid in roots) > 0.2


def test_the_core_of_a_running_process_is_found():
    allowed = os.sched_getaffinity(0)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as waiting:
        while psutil.Process(waiting.pid).status() != psutil.STATUS_SLEEPING:
            time.sleep(0.01)
        os.sched_setaffinity(0, [max(allowed)])
        try:
            assert cpu_use.running_on([waiting.pid, os.getpid()]) == max(allowed)
        finally:
            os.sched_setaffinity(0, allowed)
    assert cpu_use.running_on([waiting.pid]) is None


def test_our_workers_that_exited_are_not_a_neighbour():
    found = use(idle=0, ours={1: 2})
    assert (found["own"], found["others"]) == (pytest.approx(2, abs=0.01), 0)


def test_a_neighbour_on_a_machine_with_idle_cores_takes_nothing():
    assert use(cpus=16, idle=100, ours={1: 20}, foreign={3: (40, 0)})["others"] == 0


def test_a_neighbour_in_another_container_is_seen():
    assert use(idle=0, ours={1: 12}, container=12.0)["others"] == pytest.approx(0.8, abs=0.01)


def test_a_neighbour_that_shares_our_quota_competes_on_an_idle_host():
    found = use(cpus=64, limit=2, idle=620, ours={1: 12}, foreign={3: (8, 0)}, container=20.0)
    assert found["others"] == pytest.approx(0.8, abs=0.01)


def test_workers_that_came_and_went_make_a_round_cpu_bound():
    assert use(cpus=32, idle=280, ours={1: 1})["busiest"] == 1


@pytest.mark.parametrize(
    ("files", "seconds"),
    [
        ({"self": b"0::/\n", "cpu.max": b"max 100000", "cpu.stat": b"usage_usec 2000000"}, 2),
        ({"self": b"0::/\n", "cpu.stat": b"usage_usec 2000000"}, None),
        ({"self": b"3:cpu,cpuacct:/docker/x\n", "cpuacct/cpuacct.usage": b"2000000000"}, 2),
        (
            {"self": b"3:cpuacct:/\n", "cpuacct/cpuacct.usage": b"2", "cpuacct/release_agent": b""},
            None,
        ),
    ],
)
def test_a_containers_own_cpu_time(tmp_path, files, seconds):
    assert machine.cgroup_seconds(write_files(tmp_path, files), tmp_path / "self") == seconds


def test_real_processes_are_sorted_by_their_ancestry():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert child.pid in cpu_use.first_snapshot([os.getpid()]).ours
        assert os.getppid() in cpu_use.first_snapshot([child.pid]).foreign
        child.communicate(b"\n")


def test_the_probe_times_both_kinds_of_work_during_a_round():
    with closing(LocalProbe()) as probe:
        probe.start()
        end = time.process_time() + 1
        while time.process_time() < end:
            pass
        found = probe.stop().machine
    assert sorted(name.split()[0] for name in found.probes) == ["jpeg", "python"]
    assert found.busiest > 0


def test_nodes_count_by_the_work_they_did():
    found = combine([reading(2.0, own=2.0), reading(1.0, own=0.0)])
    assert found.probes["python 3"] == pytest.approx(0.002, rel=0.01)
