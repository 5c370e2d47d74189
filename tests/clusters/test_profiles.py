"""A test that regressed is profiled, in real pytest runs and in real Ray workers."""

import contextlib
import time

import ray
from test_turns import compared

from pytest_raytrain.cluster import worker_stacks

PLAIN = """
import mine, pytest

@pytest.mark.throughput(max_rounds=3)
def test_plain(throughput):
    def job():
        throughput.record("calls", 1)
        return mine.export()
    throughput(job)
"""
MINE = """import time
def load():
    time.sleep(0.2)
def upload():
    time.sleep(0.01)
    %s
def export():
    load(), upload()
    return 10
"""
SLOW = "time.sleep(0.6)"


def test_side_by_side_the_line_that_grew_is_named(repo):
    found = compared(repo, PLAIN, MINE % "", MINE % SLOW, "--raytrain-profile=auto")["plain"]
    (spot,) = found["hot_spots"]
    assert (spot["file"], spot["line"], spot["function"]) == ("mine.py", 6, "upload")
    assert spot["baseline"] < spot["s_per_row"] / 5
    assert "told apart\n            mine.py:6 in upload: +" in found["failure"]
    theirs = {
        line["file"] for one in found["baseline"]["profile"]["stacks"] for line in one["lines"]
    }
    assert theirs == {"mine.py", "test_it.py"}


def test_a_stored_baseline_shows_where_the_time_is_now(project):
    project.write("test_it.py", PLAIN)
    project.write("mine.py", MINE % "")
    assert project.run("--raytrain-save", "--raytrain-profile=auto").result["profile"] is None
    project.write("mine.py", MINE % SLOW)
    # The profile's rounds would take it past this limit.
    project.without.remove("timeout")
    found = project.run("--raytrain-profile=auto", "--timeout=10").result
    assert "mine.py:6 in upload: now takes" in found["failure"]
    assert "calls" not in found["measurement"]["runs"][0]["samples"]
    # The profile's rounds are not among the timed ones, of which a disturbed one is repeated.
    disturbed = found["disturbed_rounds"]
    assert max(len(found["measurement"]["runs"][0]["rounds"]) - disturbed, disturbed) == 3


def test_work_that_cannot_be_repeated_keeps_its_verdict(project):
    project.write(
        "test_it.py",
        """
import pytest

@pytest.mark.throughput(min_rounds=3, max_rounds=3)
def test_it(throughput, job):
    left = [job] * 4
    throughput(lambda: left.pop()())
""",
    )
    project.run("--raytrain-save")
    done = project.run("--raytrain-profile=auto", SECONDS_A_ROUND=2)
    assert done.result["failure"].startswith("Throughput fell 50%")
    assert "could not be profiled: IndexError" in done.text


RAY = """
import pytest, ray.data, time
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from pytest_raytrain import metered, timed

pytestmark = pytest.mark.throughput(min_rounds=1, max_rounds=1)

class Model:
    def __call__(self, batch):
        time.sleep(1)
        return batch

def test_actor(throughput, ray_cluster):
    pool = ray.data.ActorPoolStrategy(size=1)
    rows = ray.data.range(8, override_num_blocks=1).map_batches(Model, compute=pool)
    throughput.ingest(lambda: rows.iter_batches())

def save():
    time.sleep(0.3)

def train():
    for _ in metered([[0]] * 12, round_steps=3):
        time.sleep(0.1)
        with timed("checkpoint"):
            save()

def test_fit(throughput, make_trainer):
    throughput.fit(lambda: make_trainer(train, trainer_cls=DataParallelTrainer))
"""


def test_actors_that_end_with_their_round_and_ranks_are_sampled(project):
    project.write("test_it.py", RAY)
    actor, fit = project.run("--raytrain-profile=always").results
    assert [one["function"] for one in actor["hot_spots"]] == ["Model.__call__"]
    assert fit["hot_spots"][0]["function"] == "save"
    stages = {one["lines"][-1]["function"]: one["stage"] for one in fit["profile"]["stacks"]}
    assert stages["save"] == "checkpoint"


def test_a_node_on_another_machine_is_sampled_by_an_actor(ray_cpu_cluster, monkeypatch):
    def nap():
        time.sleep(600)

    here, _ = worker_stacks.nodes_here_and_elsewhere()
    monkeypatch.setattr(worker_stacks, "nodes_here_and_elsewhere", lambda: ([], here))
    napping, seen, end = ray.remote(nap).remote(), set(), time.monotonic() + 120
    with contextlib.closing(worker_stacks.WorkerSamples()) as collector:
        while nap.__qualname__ not in seen and time.monotonic() < end:
            time.sleep(0.2)
            seen |= {sample.calls[-1].function for sample in collector.take()}
    ray.cancel(napping, force=True)
    assert nap.__qualname__ in seen
