"""One long job in rounds: what is counted, how it ends, and the deaths of its workers."""

import os
import threading
import time
from contextlib import closing

import psutil
import pytest
import ray
import ray.data
from waiting import wait_for

from pytest_raytrain import RaytrainError
from pytest_raytrain.measure.loop import Harness, WorkLocation, take_rounds
from pytest_raytrain.measure.streams import steady_job as steady
from pytest_raytrain.measure.streams import waiting as stream_waits
from pytest_raytrain.measure.streams.steady_job import steady_job
from pytest_raytrain.ray_compat.deaths import deaths_so_far

TWO_ROUNDS = pytest.mark.throughput(min_rounds=2, max_rounds=2)


class Model:
    def __init__(self, loading_s=0):
        time.sleep(loading_s)

    def __call__(self, batch):
        time.sleep(0.1)
        return batch


def scored(**options):
    rows = ray.data.range(70_000, override_num_blocks=1000)
    return rows.map_batches(
        Model, compute=ray.data.ActorPoolStrategy(size=1), num_cpus=0, **options
    )


class Table(ray.data.Datasink):
    """As a table format's sink, it commits only at the end."""

    def __init__(self, folder, seconds=0.3):
        self.heard, self.folder, self.seconds = [], folder, seconds

    def write(self, blocks, ctx):
        with (self.folder / str(ctx.task_idx)).open("w") as file:
            time.sleep(self.seconds)
            file.write("whole")

    def on_write_complete(self, result):
        self.heard.append("commit")

    def on_write_failed(self, error):
        self.heard.append("abort")


@TWO_ROUNDS
def test_the_start_stands_apart_and_its_end_commits_and_tears_nothing(
    throughput, ray_cluster, tmp_path
):
    table, threads = Table(tmp_path), set(threading.enumerate())

    def job():
        for _ in range(3):
            try:
                scored(fn_constructor_args=[3]).write_datasink(table)
            except Exception:
                table.heard.append("retry")
            finally:
                table.heard.append("finally")

    measured = throughput.job(job, lambda batch: 3 * len(batch["id"]), steady=True, unit="tokens")
    assert (measured.rounds, measured.rows % (3 * 70), measured.batches) == (2, 0, None)
    assert measured.metrics["startup_s"] > 3
    assert (measured.metrics["worker_crashes"], measured.metrics["actor_restarts"]) == (0, 0)
    assert table.heard == ["abort", "finally"]
    assert {file.read_text() for file in tmp_path.iterdir()} == {"whole"}
    assert not [one for one in set(threading.enumerate()) - threads if "Executor" in one.name]
    for _ in range(300):
        if not (pool := [actor for actor in living_actors() if "Model" in actor["ActorClassName"]]):
            break
        time.sleep(0.1)
    assert pool == []


def living_actors():
    return [actor for actor in ray._private.state.actors().values() if actor["State"] != "DEAD"]


class Mortal(Model):
    def __init__(self, flag):
        self.flag = flag

    def __call__(self, batch):
        if not self.flag.exists():
            self.flag.touch()
            os.kill(os.getpid(), 9)
        return super().__call__(batch)


@TWO_ROUNDS
def test_a_returned_dataset_is_run_and_the_death_that_ray_hid_is_counted(
    throughput, ray_cluster, tmp_path
):
    rows, pool = (
        ray.data.range(10_000, override_num_blocks=1000),
        ray.data.ActorPoolStrategy(size=1),
    )
    options = {"compute": pool, "num_cpus": 0, "fn_constructor_args": [tmp_path / "died"]}
    metrics = throughput.job(lambda: rows.map_batches(Mortal, **options), steady=True).metrics
    assert (metrics["worker_crashes"], metrics["actor_restarts"]) == (1, 1)
    assert metrics["memory_kills"] == 0


def test_workers_that_ray_ends_with_their_owner_have_not_crashed(ray_cluster, tmp_path):
    def work(name):
        (tmp_path / name).write_text(str(os.getpid()))
        time.sleep(600)

    @ray.remote(num_cpus=0)
    class Busy:
        def work(self):
            work("actor")

    @ray.remote(num_cpus=0)
    class Owner:
        def start(self):
            self.actor = Busy.remote()
            self.work = [self.actor.work.remote(), ray.remote(work).remote("task")]

    before, owner = deaths_so_far(is_alone=True), Owner.remote()
    ray.get(owner.start.remote())
    marks = [tmp_path / "actor", tmp_path / "task"]
    assert wait_for(lambda: all(mark.exists() and mark.read_text() for mark in marks))
    ray.kill(owner)
    assert wait_for(lambda: not any(psutil.pid_exists(int(mark.read_text())) for mark in marks))
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote())
    crashes = before["worker_crashes"]
    assert wait_for(lambda: deaths_so_far(is_alone=True)["worker_crashes"] > crashes)
    assert deaths_so_far(is_alone=True) == before | {"worker_crashes": crashes + 1}


def broken(batch):
    raise ValueError("the model is broken")


REFUSED = {
    r"only once MapBatches\(Model\), which feeds Sort, has ended": lambda: scored().sort("id"),
    "only once what it materialises has ended": lambda: ray.data.range(4).materialize(),
    "ended after 4 rows, too early .* steady=False": lambda: ray.data.range(4),
    "neither wrote through Ray Data nor returned a Dataset": lambda: 7,
}


def test_a_job_that_cannot_be_steady_says_why(ray_cluster, subtests, tmp_path):
    def measure(job, count=None):
        take_rounds(steady_job(job, count, None), Harness(timeout_s=120), lambda _: False)

    for message, job in REFUSED.items():
        with subtests.test(message), pytest.raises(RaytrainError, match=message):
            measure(job)
    with pytest.raises(RaytrainError, match="a function of a batch that it writes"):
        measure(scored, count=1000)
    quick, unfused = ray.data.range(100, override_num_blocks=20), {"num_cpus": 0.5}
    slow_table = Table(tmp_path, seconds=1)
    with pytest.raises(RaytrainError, match="had only its write left"):
        measure(lambda: quick.write_datasink(slow_table, concurrency=1, ray_remote_args=unfused))

    def pauses():
        ray.data.range(1).write_csv(tmp_path)
        time.sleep(max(3, 3 * (time.monotonic() - began)))
        ray.data.range(1).write_csv(tmp_path)

    began = time.monotonic()
    with pytest.raises(RaytrainError, match=r"one pause of .* too few CPUs"):
        measure(pauses)
    with pytest.raises(Exception, match="the model is broken"):
        measure(lambda: ray.data.range(4).map_batches(broken))


def test_a_write_that_gets_no_cpu_says_who_holds_them(ray_cpu_cluster, tmp_path, monkeypatch):
    def job():
        pool = ray.data.ActorPoolStrategy(size=1)
        rows = ray.data.range(3000, override_num_blocks=3000)
        cpus = ray_cpu_cluster.resources["CPU"] - 1.5
        rows.map_batches(Model, compute=pool, num_cpus=cpus, batch_size=1).write_csv(tmp_path)

    monkeypatch.setattr(stream_waits, "_SPAN_S", 1)
    monkeypatch.setattr(stream_waits, "_SPEED_UP", 0.01)
    shown, location = [], WorkLocation()
    location.has_fixed_nodes = lambda: True
    harness = Harness(timeout_s=180, location=location, show_wait=shown.append)
    wait = r"Write waits for a CPU while ReadRange holds 1 and MapBatches\(Model\) holds"
    with pytest.raises(RaytrainError, match=rf"(?s){wait}.*at this pace.*lower num_cpus"):
        take_rounds(steady_job(job, None, None), harness, lambda _: False)
    assert any("under way" in text for text in shown)


def test_a_job_that_is_between_two_writes_is_ended_too(ray_cluster, tmp_path, monkeypatch):
    def job():
        try:
            ray.data.range(1).write_csv(tmp_path)
            while True:
                time.sleep(0.05)
        finally:
            (tmp_path / "ended").touch()

    monkeypatch.setattr(steady, "_ENDING_S", 1)
    with closing(steady._written(job, None)) as written:
        assert next(written) == 1
        time.sleep(2)
    assert (tmp_path / "ended").exists()
