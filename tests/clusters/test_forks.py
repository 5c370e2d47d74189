"""Forked workers, beside fresh ones."""

import os
import random
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
from builders import IS_OLD_RAY
from ray import cloudpickle

from pytest_raytrain.cluster.forking import needs_fresh_workers, ray_can_fork
from pytest_raytrain.cluster.pool import ClusterPool
from pytest_raytrain.cluster.shape import Shape
from pytest_raytrain.measure.instruments.memory import PeakMemory
from pytest_raytrain.ray_compat import forks

SHAPE = Shape(kind="custom", num_cpus=4, num_gpus=2)


@pytest.fixture(scope="module")
def pool():
    if IS_OLD_RAY:
        pytest.skip("this Ray's workers are never forked")
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    # A fresh worker enters a runtime_env through bash and a script that may import readline.
    # They add these variables where they are missing, as they are under tox.
    env |= {"PWD": str(Path.cwd()), "SHLVL": "1", "COLUMNS": "80", "LINES": "24"}
    with closing(ClusterPool(None, env, 60)) as pool:
        with pool.connect(SHAPE, forks=True):
            ray.get(worker().look.remote())  # Its import of torch has later forks preload that.
        yield pool
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


class Worker:
    def is_forked(self):
        return psutil.Process().parent().name() != "raylet"

    def pid(self):
        return os.getpid()

    def look(self):
        import numpy
        import pyarrow
        import ray.data
        import threadpoolctl
        import torch

        pools = {info["prefix"]: info["num_threads"] for info in threadpoolctl.threadpool_info()}
        own = psutil.Process()
        return {
            "threads": (torch.get_num_threads(), pyarrow.cpu_count(), max(pools.values())),
            "env": dict(os.environ) | {"RAY_JOB_ID": ""},
            "cuda": torch.cuda.is_initialized(),
            "job": ray.get_runtime_context().get_job_id() == os.environ["RAY_JOB_ID"],
            "process": (own.cwd(), own.nice(), os.getpgrp() == own.pid, sorted(set(sys.path))),
            "draws": (
                random.random(),
                numpy.random.random(),
                torch.rand(1).item(),
                ray.UniqueID.from_random().hex(),
            ),
        }

    def spoil(self):
        import torch

        os.environ["LEFT_BEHIND"] = "1"
        torch.set_num_threads(3)


def worker(**options):
    return ray.remote(Worker).options(**options).remote()


@pytest.mark.parametrize(
    "options",
    [{"num_cpus": 1}, {"num_cpus": 2, "num_gpus": 1, "runtime_env": {"env_vars": {"MINE": "1"}}}],
    ids=["plain", "with-resources-and-a-variable"],
)
def test_a_forked_worker_is_like_a_fresh_one_whatever_an_earlier_one_did(pool, options):
    looks = {}
    for forked in (True, False):
        with pool.connect(SHAPE, forks=forked):
            if forked:
                ray.get(worker(**options).spoil.remote())
            actor = worker(**options)
            assert ray.get(actor.is_forked.remote()) == forked
            looks[forked] = ray.get(actor.look.remote()) | {"draws": None}
            if "num_gpus" in options:
                looks[forked]["env"].pop("CUDA_VISIBLE_DEVICES")
    assert looks[True] == looks[False]


def test_forking_prints_no_warning(pool):
    with pool.connect(SHAPE, forks=True):
        actor = worker()
        assert ray.get(actor.is_forked.remote())
        folder = Path(ray.get(actor.look.remote())["env"]["RAY_TMPDIR"])
        (log,) = folder.glob("ray/session_latest/logs/raylet.err")
        assert "fork()" not in log.read_text()


def test_forked_workers_draw_numbers_of_their_own_and_count_shared_memory_once(pool):
    with pool.connect(SHAPE, forks=True):
        actors = [worker()]
        ray.get(actors[0].look.remote())
        before = held_bytes()
        actors += [worker(), worker()]
        draws = [look["draws"] for look in ray.get([actor.look.remote() for actor in actors])]
        assert [len(set(values)) for values in zip(*draws, strict=True)] == [3] * 4
        whole = psutil.Process(ray.get(actors[0].pid.remote())).memory_info()
        assert 0 < held_bytes() - before < whole.rss - whole.shared


def held_bytes():
    memory = PeakMemory([os.getpid()], [])
    memory.sample()
    return memory.bytes


def test_a_worker_is_fresh_in_counted_rounds_and_with_code_of_its_own(pool, tmp_path):
    with pool.connect(SHAPE, forks=True) as connection:
        with connection.fresh_workers():
            assert not ray.get(worker().is_forked.remote())
        assert ray.get(worker().is_forked.remote())
        with_code = worker(runtime_env={"env_vars": {"PYTHONPATH": str(tmp_path)}})
        assert not ray.get(with_code.is_forked.remote())


def test_forked_workers_end_with_their_job_and_a_lost_server_costs_only_time(pool):
    with pool.connect(SHAPE, forks=True):
        actor = worker()
        process = psutil.Process(ray.get(actor.pid.remote()))
        server = process.parent()
        assert forks.SERVER in server.cmdline()
        server.kill()
        time.sleep(0.2)
        assert ray.get(actor.pid.remote()) == process.pid
        assert not ray.get(worker().is_forked.remote())
    assert psutil.wait_procs([process], 30)[1] == []


MEASURED = """
import psutil, pytest, ray
from pytest_raytrain import Gate

@ray.remote
class Worker:
    def is_forked(self): return psutil.Process().parent().name() != "raylet"

@pytest.mark.throughput(min_rounds=1, max_rounds=1, metrics=METRICS)
def test_it(throughput, ray_cluster):
    seen = []
    throughput(lambda: seen.append(ray.get(Worker.remote().is_forked.remote())) or 1)
    print("forked:", seen)
"""


def test_only_a_warm_up_is_forked_and_its_time_is_no_baseline_for_a_fresh_one(project):
    project.write("test_it.py", f"METRICS = {{}}{MEASURED}")
    done = project.run("--raytrain-save", "-s")
    assert f"forked: [{not IS_OLD_RAY}, False]" in done.text
    project.write("test_it.py", MEASURED.replace("METRICS", "{'warm_up_s': Gate()}"))
    done = project.run("-s", "--raytrain-tolerance=0.9")
    # A warm-up that is gated is not counted, so the counts take a pass of their own.
    assert "forked: [False, False, False]" in done.text
    assert (done.result["metrics"]["warm_up_s"]["verdict"] == "new") != IS_OLD_RAY


@pytest.mark.parametrize(("version", "can"), [("2.55.0", 0), ("2.61.0", 1), ("3.0.0.dev0", 1)])
def test_a_ray_whose_forks_would_crash_gets_fresh_workers(monkeypatch, version, can):
    monkeypatch.setattr("importlib.metadata.version", {"ray": version}.get)
    assert ray_can_fork() == can


@pytest.mark.parametrize(
    ("name", "text", "is_needed"),
    [
        ("mine", "import torch", False),
        ("mine", "os.environ['OMP_NUM_THREADS'] = '4'", True),
        ("this", "", True),
    ],
)
def test_code_that_may_precede_a_librarys_import_gets_fresh_workers(
    tmp_path, monkeypatch, name, text, is_needed
):
    (tmp_path / "module.py").write_text(text)
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(__file__=str(tmp_path / "module.py")))
    assert needs_fresh_workers(tmp_path) == is_needed
