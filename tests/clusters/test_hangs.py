"""At a deadline, a failure says where each rank and task was, and whether they had stopped."""

import re

import pytest

from pytest_raytrain.process.stacks.hangs import LONGER, places, progress
from pytest_raytrain.process.stacks.whereabouts import Whereabouts
from pytest_raytrain.train.failure_log import shortened


def lines(stacks):
    return [[["job.py", 1, "f", source]] for source in stacks]


def rank(number, *stacks, **fields):
    return Whereabouts(pid=number, rank=number, stacks=lines(stacks), **fields)


def task(title, *stacks, **fields):
    return Whereabouts(pid=99, title=f"ray::{title}", stacks=lines(stacks), **fields)


def test_equal_stacks_are_shown_once():
    found = [
        rank(2, "b"),
        task("IDLE"),
        rank(1, "b"),
        rank(0, "a", moved=True),
        rank(3, ended=True),
    ]
    found += [task("Map(decode)", "c")] * 2 + [task("Map(crop)", answered=False)]
    shown = places(found).replace('  File "job.py", line 1, in f\n    ', "")
    assert shown.splitlines()[1:] == [
        *("Rank 0 ran in:", "a", "Ranks 1, 2 waited in:", "b"),
        "Rank 3 had left the train function.",
        "1 task of Map(crop) gave no answer, as when native code holds Python's lock.",
        *("2 tasks of Map(decode) waited in:", "c"),
    ]
    assert places([task("f", str(n)) for n in range(13)]).endswith("Others were in 3 more places.")


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"since_batch_s": 0.1}, "It was still making progress: rank 0 drew batch 7 0.1 s before."),
        ({"since_batch_s": 50, "longest_gap_s": 40}, "It was still making progress"),
        ({"since_batch_s": 50, "longest_gap_s": 1}, "It had stopped: no batch had come for 50 s"),
        ({"since_batch_s": 50, "moved": True}, "Code was still running, but no batch"),
        ({"moved": True}, "It was still making progress."),
        ({}, "It seems to have stopped"),
        ({"ended": True}, LONGER),
    ],
)
def test_progress_is_told_by_batches_or_else_by_the_code(fields, start):
    text = progress([rank(0, "a", batches=7, **fields)])
    assert text.startswith(start)
    assert text.endswith(LONGER) != start.startswith("It had stopped")


# The deadline starts when the work says so, since a busy machine can take any time to get there.
HANGING = """
import os, pathlib, time, pytest, ray.data, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from pytest_raytrain import cluster_fixture, metered
from pytest_raytrain.process import watchdog

two_nodes = cluster_fixture(num_nodes=2, resources={"MOCK_GPU": 2})

@pytest.fixture
def ready(tmp_path, monkeypatch):
    flag = tmp_path / "ready"
    def clock():
        return 1e9 if flag.exists() and time.time() - flag.stat().st_mtime > 6 else 0
    monkeypatch.setattr(watchdog, "monotonic", clock)
    return flag.touch

def plain(make_trainer, train, **arguments):
    return make_trainer(train, trainer_cls=DataParallelTrainer, **arguments)

def test_validation(throughput, make_trainer, two_nodes, ready):
    def train():
        for _ in metered([[1], [2]], count=len):
            pass
        val = ray.train.get_dataset_shard("val")
        if ray.train.get_context().get_world_rank() == 0:
            ready()
            list(val.iter_batches())
        ray.train.report({})
    datasets = {"val": ray.data.range(8)}
    throughput.fit(lambda: plain(make_trainer, train, num_workers=3, datasets=datasets))

def test_long(make_trainer, two_nodes, ready):
    def train():
        ready()
        for step in range(10**6):
            time.sleep(0.05)
    plain(make_trainer, train).fit()

def test_task(throughput, two_nodes, ready):
    def decode(row):
        ready()
        time.sleep(10**6)
    throughput.ingest(lambda: ray.data.range(1).map(decode).iter_batches())

def test_collective(make_trainer, two_nodes, monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_COLLECTIVE_TIMEOUT_S", "5")
    def train():
        if ray.train.get_context().get_world_rank():
            time.sleep(10**5)
        ray.train.report({})
    plain(make_trainer, train, num_workers=2).fit()

def test_raises(make_trainer, two_nodes):
    def train():
        print("my own line")
        time.sleep(1)
        raise OSError("no disk")
    plain(make_trainer, train, num_workers=2, max_failures=1).fit()
"""


def test_a_failed_fit_shows_where(project):
    project.write("test_it.py", HANGING)
    text = project.run().text
    validation, long, task, collective, raises = re.split(r"\n_+ test_\w+ _+\n", text)[1:]

    def shows(report, who, line):
        return re.search(rf"{who} in:\n  File .*\n    {re.escape(line)}\n", report)

    assert validation.startswith("The fit did not finish in 600 s. It had stopped: no batch had")
    assert shows(validation, "Rank 0 waited", "list(val.iter_batches())")
    assert shows(validation, "Ranks 1, 2 waited", "ray.train.report({})")
    assert long.startswith("The fit did not finish in 600 s. It was still making progress.")
    assert shows(long, "Rank 0 ran", "time.sleep(0.05)")
    assert shows(task, r"1 task of \S*Map\(decode\) waited", "time.sleep(10**6)")
    assert collective.startswith("The train function failed on rank 0:")
    assert shows(collective, "When that wait timed out:\nRank 1 waited", "time.sleep(10**5)")
    assert raises.startswith("The train function failed on rank")
    assert "my own line" in raises
    assert "of Ray Train's log: see --full-trace." in raises
    assert "health check failed" not in validation + long
    assert len(raises.partition("= throughput =")[0].splitlines()) < 40


def test_rays_log_keeps_its_end_where_the_cause_may_be_in_it():
    controller = [f"\x1b[36m(TrainController pid=1)\x1b[0m {n}\n" for n in range(30)]
    own, frame = "(RayTrainWorker pid=2) mine\n", '(RayTrainWorker pid=2)   File "a.py"\n'
    log = "".join([own, frame, *controller])
    more = "({} lines of Ray Train's log: see --full-trace.)\n".format
    assert shortened(log, may_hold_cause=True) == "".join([own, frame, *controller[10:], more(10)])
    assert shortened(log, may_hold_cause=False) == own + more(31)
    assert shortened(own, may_hold_cause=False) == own
