"""GPUs, as far as that needs none. CUDA and NVML are pretended; `test_cuda.py` has the rest."""

import os
import sys
from types import SimpleNamespace

import pynvml
import pytest
import ray.data
import ray.train
import torch
from builders import measurement, reading, run

from perf_tests.test_recovery import SUITE as RECOVERY
from perf_tests.test_training import SUITE as TRAINING
from pytest_raytrain import cluster_fixture
from pytest_raytrain.cluster.shape import why_no_cuda
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.measure.batches import time_batches
from pytest_raytrain.measure.instruments.gpu_use import GpuUse
from pytest_raytrain.measure.instruments.sampler import Sampler
from pytest_raytrain.measure.metrics import with_derived
from pytest_raytrain.model.measurement import Reading
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.model.stage_seconds import ITERATOR
from pytest_raytrain.ray_compat.datasets import consumer
from pytest_raytrain.workloads import recsys


def one_real_device():
    """In each worker, torch behaves as on a machine with one GPU."""
    import torch

    def set_device(device):
        if torch.device(device).index:
            raise RuntimeError("CUDA error: invalid device ordinal")

    torch.cuda.is_available, torch.cuda.set_device = lambda: True, set_device


logical = cluster_fixture(num_gpus=2, runtime_env={"worker_process_setup_hook": one_real_device})


def test_logical_gpus_train_on_the_cpu_beside_a_real_one(logical, run_on_workers):
    def look():
        import os

        return str(ray.train.torch.get_device()), os.environ["ACCELERATE_TORCH_DEVICE"]

    assert run_on_workers(look, num_workers=2) == [("cpu", "cpu")] * 2


def without_torchrec():
    sys.modules["torchrec"] = None


lacking = cluster_fixture(num_gpus=2, runtime_env={"worker_process_setup_hook": without_torchrec})


def test_torchrec_is_looked_for_where_the_gpus_are(lacking):
    assert "'torchrec' is not a package" in recsys.Recsys.unavailable()


def test_the_copy_to_the_device_is_timed_by_the_device(ray_cpu_cluster, monkeypatch):
    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        record, query = (lambda *_: None), (lambda _: True)

        def elapsed_time(self, _):
            return 250.0

    cuda = SimpleNamespace(Event=Event, current_stream=lambda _: None)
    monkeypatch.setattr(consumer, "torch_cuda", lambda: cuda)
    rows = ray.data.range(8).materialize().iterator()
    copy = (
        rows._get_finalize_fn(device=torch.device("cpu"))
        if hasattr(rows, "_get_finalize_fn")
        else None
    )

    def batches():
        return rows._iter_batches(batch_size=2, _finalize_fn=lambda one: (copy or dict)(one))

    assert time_batches(batches, 0, None).stage_totals.seconds[ITERATOR, "copy to device"] == 1.0


@pytest.mark.parametrize(("gpus", "workers"), [(0, 2), (1, 1), (2, 2), (8, 2)])
def test_the_default_workers_fit_the_gpus(gpus, workers):
    assert {case.workers for case in TRAINING.cases("small", {}, gpus=gpus)} == {workers}
    assert {case.workers for case in TRAINING.cases("full", {}, gpus=gpus)} == {16}
    assert {case.workers for case in TRAINING.cases("small", {"workers": "3"}, gpus=gpus)} == {3}
    cases = RECOVERY.cases("small", {}, gpus=gpus)
    assert {case.workers for case in cases if case.fault == "raise_error"} == {workers}
    assert {case.workers for case in cases if "node" in case.fault or case.nodes == 2} == {2}


@pytest.mark.parametrize("speed", [1.12, 1.3])
@pytest.mark.parametrize(
    ("gpu", "verdicts"), [(None, {"ok", "inconclusive"}), (0.97, {"regressed"})]
)
def test_a_gpu_bound_round_is_not_excused_by_a_slower_cpu(gpu, verdicts, speed):
    """Its ranks spin while they wait, and so keep both cores busy."""
    before = measurement(run(1.0, machine=reading().but(gpu=gpu)))
    now = measurement(run(1.25, machine=reading(speed=speed).but(gpu=gpu)))
    found = compare(before, now, Rules()).throughput
    assert found.verdict in verdicts
    assert gpu is None or found.change == pytest.approx(-0.2, abs=0.01)


def test_a_faster_cpu_is_no_false_alarm_for_a_gpu_bound_round():
    before = measurement(run(1.0, machine=reading(speed=1.15).but(gpu=0.97)))
    now = measurement(run(1.0, machine=reading().but(gpu=0.97)))
    assert compare(before, now, Rules()).verdict == "ok"


@pytest.mark.parametrize("speed", [1.2, 1 / 1.2])
@pytest.mark.parametrize("bound_by", ["cpu", "gpu"])
def test_a_gpu_that_is_busy_for_someone_else_brings_no_false_alarm(speed, bound_by):
    """It may be a stranger's, or spin in NCCL for a starved peer. It may also be the limit."""
    before = measurement(run(1.0, machine=reading().but(gpu=0.98, gpu_least=0.0)))
    machine = reading(speed=speed).but(gpu=0.98, gpu_least=0.0)
    now = measurement(run(speed**1.35 if bound_by == "cpu" else 1.0, machine=machine))
    assert compare(before, now, Rules()).verdict in ("ok", "inconclusive")


US, NEIGHBOUR, ON_THE_HOST = os.getpid(), 1, 2**30


@pytest.fixture
def three_devices(monkeypatch):
    """The pids on each device, which a test may change."""
    users = [[US], [US], [US]]

    def handle(index):
        if users[index] == "forbidden":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return index

    def processes(index):
        if users[index] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [SimpleNamespace(pid=pid, usedGpuMemory=[10, 30, 20][index]) for pid in users[index]]

    answers = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": handle,
        "DeviceGetUUID": ["GPU-aa11", "GPU-bb22", "GPU-cc33"].__getitem__,
        "DeviceGetUtilizationRates": lambda one: SimpleNamespace(gpu=[90, 20, 50][one]),
        "DeviceGetMemoryInfo": lambda one: SimpleNamespace(used=[100, 300, 200][one], total=400),
        "DeviceGetComputeRunningProcesses": processes,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return users


def read_gpus():
    use = GpuUse()
    use.sample()
    use.find_ours([US])
    return use


def figures(gpu, least, memory):
    return {"gpu": gpu, "gpu_least": least, "gpu_memory": memory}


@pytest.mark.parametrize(
    ("visible", "fields"),
    [
        (None, figures(0.9, 0.2, 30)),
        ("2, 1", figures(0.5, 0.2, 30)),
        ("GPU-cc", figures(0.5, 0.5, 20)),
        ("", {"gpu_unread": True}),
    ],
)
def test_only_the_visible_devices_are_read(three_devices, monkeypatch, visible, fields):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert read_gpus().fields() == fields


@pytest.mark.parametrize(
    ("users", "fields", "fullness"),
    [
        ([[NEIGHBOUR], [], [US]], figures(0.5, 0.5, 20), 0.5),
        ([[ON_THE_HOST], [], [US]], figures(0.5, 0.5, 20), 0.5),
        (["forbidden", [], [US]], figures(0.5, 0.5, 20), 0.5),
        ([[], [], [US, NEIGHBOUR]], figures(0.5, 0.0, 20), 0.5),
        ([[ON_THE_HOST], [], [ON_THE_HOST + 1]], figures(0.9, 0.0, 200), 0.5),
        ([None, None, None], figures(0.9, 0.0, 300), 0.75),
        pytest.param([[NEIGHBOUR], [], []], {"gpu_unread": True}, 0, id="an-mps-server"),
        ([[], [], []], {}, 0),
    ],
)
def test_only_our_own_devices_count(three_devices, users, fields, fullness):
    three_devices[:] = users
    assert (read_gpus().fields(), read_gpus().fullest_share()) == (fields, fullness)


def test_the_devices_figures_reach_the_result_only_on_request(three_devices):
    def read():
        sampler.start()
        while len(next(iter(sampler._times.values()))) < 2:
            pass
        return with_derived(run(1.0, machine=Reading(**sampler.stop())), {})[0].rounds[0].samples

    sampler = Sampler([US])
    assert "gpu_utilisation" not in read()
    sampler.watch_gpus()
    samples = read()
    assert (samples["gpu_utilisation"], samples["peak_gpu_memory_bytes"]) == ([0.9], [30])


def test_a_pass_has_the_peak_of_torchs_allocator_since_its_start(monkeypatch):
    peak = [999]
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        synchronize=lambda: None,
        is_current_stream_capturing=lambda: True,
        reset_peak_memory_stats=peak.clear,
        max_memory_allocated=lambda: max(peak),
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    done = time_batches(lambda: [peak.append(size) for size in (5, 7)], 0, lambda _: 1)
    assert done.samples["peak_gpu_allocated_bytes"] == 7


def test_an_old_driver_is_named(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11080).")

    monkeypatch.setattr(torch.cuda, "init", init)
    assert "no CUDA device (The NVIDIA driver on your system is too old" in why_no_cuda()


def test_the_planner_hears_of_the_hosts_and_the_devices_memory(monkeypatch, require):
    require(recsys.Recsys.unavailable() is None, "TorchRec")
    from torchrec.distributed.planner import Topology

    context = SimpleNamespace(get_world_size=lambda: 16, get_local_world_size=lambda: 4)
    monkeypatch.setattr(ray.train, "get_context", lambda: context)
    memory = SimpleNamespace(total_memory=24 * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: memory)
    topology = Topology(**recsys.topology(torch.device("cuda")))
    assert (topology.local_world_size, topology.devices[0].storage.hbm) == (4, 24 * 2**30)
