"""From a train function's loop to rounds, on a virtual clock."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from pytest_raytrain import RaytrainError, metered, timed
from pytest_raytrain.measure.events import Events
from pytest_raytrain.measure.fits import record as fit_record
from pytest_raytrain.measure.fits.rounds import as_one_round, run_of
from pytest_raytrain.measure.ranks.meter import Meter
from pytest_raytrain.measure.ranks.metered import observing
from pytest_raytrain.model.figures import rate


class Rank:
    def __init__(self, number):
        self.number, self.now = number, 0.0

    def sleep(self, seconds):
        self.now += seconds

    def batches(self, count, rows=10, wait=0.0, first=None):
        for index in range(count):
            self.sleep(first if index == 0 and first is not None else wait)
            yield np.zeros(rows)

    def epoch(self, count, step=1.0, phase="train", **batches):
        for _ in metered(self.batches(count, **batches), phase=phase):
            self.sleep(step)


def logs_of(train_fn, ranks=1):
    logs = []
    for rank in map(Rank, range(ranks)):
        meter = Meter(lambda rank=rank: rank.now, lambda index: None)
        with observing(Events(lambda rank=rank: rank.now, [meter])):
            train_fn(rank)
        logs.append(meter.finish())
    return logs


def rounds_of(train_fn, ranks=1):
    return run_of(logs_of(train_fn, ranks), {}, {})[0].rounds


def shape(rounds):
    return [(round_.rows, round_.seconds) for round_ in rounds]


def test_the_rate_is_total_rows_over_total_time_after_the_warm_up():
    def train(rank):
        for seconds in (100, 10, 1):
            rank.epoch(1, step=seconds)

    rounds = rounds_of(train)
    assert shape(rounds) == [(10, 10), (10, 1)]
    assert round(rate(rounds), 2) == 1.82


def test_the_warm_up_is_kept_apart():
    logs = logs_of(lambda rank: [rank.epoch(1, step=seconds) for seconds in (100, 1)])
    assert shape([run_of(logs, {}, {})[0].warm_up]) == [(10, 100)]


def test_every_observer_hears_every_event():
    rank = Rank(0)
    meters = [Meter(lambda: rank.now, lambda index: None) for _ in range(2)]
    with observing(Events(lambda: rank.now, meters)), timed("all"):
        rank.epoch(3, wait=1)
    first, second = (meter.finish() for meter in meters)
    assert first == second
    assert (first.rounds[0].rows, first.before.timers["all"].total) == (30, 6)


def test_under_faults_a_whole_attempt_gives_one_sample_of_each_metric():
    def train(rank):
        with timed("load"):
            rank.sleep(7 + rank.number)
        for first, save_s in ((5, 1), (2, 3)):
            rank.epoch(2, first=first, wait=save_s)
            with timed("save"):
                rank.sleep(save_s)

    samples, _ = as_one_round(logs_of(train, ranks=2))
    assert samples == {"first_batch_s": [5], "p99_batch_wait_s": [3], "load_s": [8], "save_s": [2]}


def test_under_faults_only_train_batches_need_be_countable():
    with observing(Events(float, counts_every_phase=False)):
        assert list(metered(["text"], phase="val")) == ["text"]
        with pytest.raises(RaytrainError, match="Pass count="):
            list(metered(["text"]))


def test_a_lone_pass_counts():
    assert shape(rounds_of(lambda rank: rank.epoch(3))) == [(30, 3)]


def test_uneven_shards_add_up_over_the_slowest_ranks_time():
    def train(rank):
        for _ in range(3):
            rank.epoch([5, 2, 0][rank.number])

    logs = logs_of(train, ranks=3)
    assert shape(run_of(logs, {}, {})[0].rounds) == [(70, 5), (70, 5)]
    assert [worker["rows"] for worker in fit_record.workers(logs)] == [100, 40, 0]


def test_a_rank_that_meters_nothing_is_left_out():
    def train(rank):
        for _ in range(2 * (rank.number == 0)):
            rank.epoch(2)

    assert shape(rounds_of(train, ranks=2)) == [(20, 2)]


def test_checkpoints_count_and_validation_does_not():
    def train(rank):
        with timed("load"):
            rank.sleep(7)
        for _ in range(2):
            rank.epoch(4, wait=0.5, first=2)
            rank.epoch(2, step=3, phase="val", rows=6)
            with timed("checkpoint"):
                rank.sleep(1.5)

    logs = logs_of(train, ranks=2)
    found, metrics = run_of(logs, {}, {"startup_s": 20})
    assert shape(found.rounds) == [(80, 4 + 3.5 + 1.5)]
    assert found.rounds[0].samples == {
        "first_batch_s": [2],
        "p99_batch_wait_s": [0.5],
        "checkpoint_s": [1.5],
        "val_rows_per_s": [24 / 6],
    }
    assert found.samples == {"load_s": [7], "startup_s": [20]}
    assert metrics["val_rows_per_s"].better == "higher"
    totals = {name: figures["total"] for name, figures in fit_record.timers(logs).items()}
    assert totals == {
        **{"train.epoch": 18, "train.step": 8, "train.first_batch": 4, "train.later_batches": 3},
        **{"val.epoch": 12, "val.step": 12, "val.first_batch": 0, "val.later_batches": 0},
        **{"checkpoint": 3, "load": 14},
    }


def test_each_second_of_a_round_goes_to_one_stage():
    def loader(rank):
        for batch in rank.batches(2, wait=1):
            with timed("decode"):
                rank.sleep(2)
            yield batch

    def train(rank):
        for _ in metered(loader(rank)):
            rank.sleep(4 + 10 * rank.number)  # As if it waited for the other.
            with timed("save"):
                rank.sleep(0.5)
                with timed("upload"):
                    rank.sleep(8 * (rank.number == 0))
            rank.epoch(1, step=100, phase="val")
        rank.sleep(0.25)

    (only,) = rounds_of(train, ranks=2)
    assert only.stages.consumer == {"step": 8, "upload": 16, "save": 1, "outside the loop": 0.25}
    assert (only.stages.preprocess, only.stages.starved) == ({"decode": 8}, 6)


@pytest.mark.parametrize("how", ["whole", "break", "next"])
def test_validation_within_a_pass_is_in_neither_its_time_nor_its_steps(how):
    def train(rank):
        stream = metered(rank.batches(99), phase="val")
        for _ in metered(rank.batches(3)):
            rank.sleep(1)
            if how == "whole":
                rank.epoch(1, step=5, phase="val")
            elif how == "break":
                for _ in stream:
                    rank.sleep(5)
                    break
            else:
                next(stream)
                rank.sleep(5)

    logs = logs_of(train)
    (only,) = run_of(logs, {}, {})[0].rounds
    assert (only.rows, only.seconds, only.samples["val_rows_per_s"]) == (30, 3, [2])
    assert fit_record.timers(logs)["train.step"]["max"] == 1


def test_validating_while_another_rank_still_trains_takes_none_of_its_time_away():
    def train(rank):
        rank.epoch([2, 10][rank.number])
        if rank.number == 0:
            rank.epoch(11, phase="val")

    assert shape(rounds_of(train, ranks=2)) == [(120, 10)]


@pytest.mark.parametrize("steps", [9, 10, 11])
def test_round_steps_cut_a_stream_and_drop_its_tail(steps):
    def train(rank):
        for _ in itertools.islice(metered(rank.batches(10**9, wait=1), round_steps=3), steps):
            rank.sleep(1)

    assert shape(rounds_of(train)) == [(30, 6), (30, 6)]


def test_round_steps_run_on_across_passes():
    def train(rank):
        for _ in range(3):
            for _ in metered(rank.batches(2), round_steps=3):
                rank.sleep(1)

    assert shape(rounds_of(train)) == [(30, 3)]


def test_utilisation_is_the_worst_ranks_and_leaves_out_the_first_wait():
    def train(rank):
        for _ in metered(rank.batches(4, wait=rank.number, first=50)):
            with timed("accelerator"):
                rank.sleep(3)

    assert rounds_of(train, ranks=2)[0].samples["accelerator_utilisation"] == [12 / 15]


def test_it_stands_in_for_a_loader_that_is_wrapped_once():
    class Loader(list):
        sampler = "its own"

    def train(rank):
        loader = metered(Loader(["a b c", "d"]), count=lambda text: len(text.split()))
        assert (len(loader), loader.sampler) == (2, "its own")
        assert metered(iter([]))
        for _ in range(3):
            assert list(loader) == ["a b c", "d"]
            rank.sleep(1)

    assert shape(rounds_of(train)) == [(4, 1), (4, 1)]


def twice_over_one_iterator(rank):
    once = rank.batches(2)
    for _ in range(2):
        list(metered(once))


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda rank: None, "made no metered pass"),
        (lambda rank: rank.epoch(2, phase="val"), "made no metered pass"),
        (twice_over_one_iterator, "delivered no rows"),
        (lambda rank: list(metered(rank.batches(2), round_steps=5)), "is 5, and rank 0 made 2"),
        (lambda r: list(zip(metered(r.batches(2)), metered(r.batches(2)), strict=True)), "overlap"),
        (lambda rank: list(metered(["text"])), "Pass count="),
        (lambda rank: metered([], round_steps=0), "1 or more"),
        (lambda rank: metered([], phase="val", round_steps=2), "'val' has none"),
        (lambda rank: timed("startup").__enter__(), "another name"),
    ],
)
def test_mistakes_name_their_cause(train, message):
    with pytest.raises(RaytrainError, match=message):
        rounds_of(train)


def test_outside_a_test_they_pass_through_and_load_only_the_standard_library():
    code = """
import sys, sysconfig
sysconfig.get_paths()  # Its data is a standard module that stdlib_module_names does not list.
before = set(sys.modules)
from pytest_raytrain import metered, timed
batches = [object()]
with timed("step"):
    assert metered(batches) is batches
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "pytest_raytrain\n"
