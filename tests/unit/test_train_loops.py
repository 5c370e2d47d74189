"""Train functions whose loops use up an iterator, only load their rows, or catch everything."""

import contextlib
import itertools
import math

import pytest
from test_unmetered import Rows, fit, loader, run, shape
from torch.utils.data import DataLoader

from pytest_raytrain import RaytrainError, metered
from pytest_raytrain.measure.ranks.rank_meters import Limit
from pytest_raytrain.measure.ranks.unmetered import summary


def spent_iterator(rank):
    batches = iter(loader(3))
    for _ in range(6):
        for _ in batches:
            rank.step()


def spent_dataset(rank):
    batches = DataLoader(Rows(iter(range(30))), batch_size=10)
    for _ in range(6):
        rank.epoch(batches)


def spent_metered(rank):
    batches = metered(iter(loader(3)), round_steps=1)
    for _ in range(6):
        rank.epoch(batches)


@pytest.mark.parametrize("train", [spent_iterator, spent_dataset, spent_metered])
def test_epochs_after_the_iterator_is_used_up_are_an_error(train):
    with pytest.raises(RaytrainError, match="The last 5 passes of the training had no batches"):
        run(train)


def test_a_loop_in_chunks_and_a_cache_of_the_first_epoch_are_no_error():
    def in_chunks(rank):
        batches = iter(loader(5))
        while chunk := list(itertools.islice(batches, 2)):
            rank.epoch(chunk)

    def cached(rank):
        cache = []
        for _epoch in range(6):
            for batch in cache[:] or loader(3):
                cache.append(batch)
                rank.step()
            del cache[3:]

    assert "its last pass had no batches" in run(in_chunks).guessed
    assert "no batches" not in run(cached).guessed


def loads_in_a_loop(rank):
    batches = []
    for batch in loader(50):
        rank.sleep(1)
        batches.append(batch)
    rank.sleep(100)


def loads_in_a_helper(rank):
    def load():
        return [rank.sleep(1) for _ in loader(50)]

    load()
    rank.sleep(100)


def loads_by_adding(rank):
    batches = []
    for batch in loader(50):
        rank.sleep(1)
        batches += [batch]
    rank.sleep(100)


def loads_and_then_steps(rank):
    batches = [rank.sleep(1) for _ in loader(50)]
    rank.epoch(batches, 2)


@pytest.mark.parametrize(
    "train", [loads_in_a_loop, loads_by_adding, loads_in_a_helper, loads_and_then_steps]
)
def test_a_training_that_first_loads_its_rows_is_measured_whole_or_asks_for_the_time(train):
    assert shape(train, limit=Limit(2, math.inf)) == [(500, 150)]
    with pytest.raises(RaytrainError, match=r"first pass over .* 500 rows .*train_s=math.inf"):
        summary.check_end([rank.log for rank in fit(train, limit=Limit(2, 5))])


def test_a_loop_that_keeps_its_losses_is_still_cut_and_ended():
    def train(rank):
        losses = []
        for _ in loader(500):
            losses.append(rank.step())
        rank.sleep(100)

    assert run(train, limit=Limit(2, 5)).guessed.endswith("cut into rounds; ended early")


def test_a_training_that_swallows_its_end_has_delivered_its_rounds_all_the_same():
    def train(rank):
        for _ in range(3):
            with contextlib.suppress(BaseException):
                rank.epoch(loader(50))

    found = run(train, limit=Limit(2, 5))
    assert [(round_.rows, round_.seconds) for round_ in found.rounds] == [(20, 2)] * 2
