"""From a train function without `metered` to rounds, with real loaders on a virtual clock."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from pytest_raytrain import RaytrainError, metered, timed
from pytest_raytrain.measure.events import Events
from pytest_raytrain.measure.fits.rounds import run_of
from pytest_raytrain.measure.ranks.metered import observing
from pytest_raytrain.measure.ranks.rank_meters import Limit, RankMeters
from pytest_raytrain.measure.ranks.unmetered import summary
from pytest_raytrain.measure.ranks.unmetered.loaders import LoaderFinder
from pytest_raytrain.process.unwinding import until_cut_short
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings
from pytest_raytrain.train.agreements import Agreements


class Rank:
    """With the driver's part."""

    def __init__(self, number, agreements):
        self.number, self.now, self.steps, self.told = number, 0.0, 0, []
        self.agree = agreements.first_answer
        self._optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    def round_began(self, index, numbering):
        self.told.append(index)

    def deliver(self, log):
        self.log = log

    def sleep(self, seconds):
        self.now += seconds

    def step(self, seconds=1.0):
        self.sleep(seconds)
        self.steps += 1
        self._optimiser.step()

    def epoch(self, batches, seconds=1.0):
        for _ in batches:
            self.step(seconds)

    def evaluate(self, batches):
        for _ in batches:
            self.sleep(100)


def loader(batches, rows=10):
    return DataLoader(TensorDataset(torch.zeros(batches * rows, 2)), batch_size=rows)


class Rows(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def ahead(batches):
    """As Accelerate and Ray's prepared loader do."""
    batches = iter(batches)
    held = next(batches)
    for batch in batches:
        yield held
        held = batch
    yield held


def fit(train_fn, ranks=1, limit=None, count=None):
    agreements = Agreements()
    done = [Rank(number, agreements) for number in range(ranks)]
    for rank in done:
        timings = RayDataTimings()
        meters = RankMeters(lambda rank=rank: rank.now, rank, timings, (), limit)
        events = Events(lambda rank=rank: rank.now, [meters], count=count)
        finder = LoaderFinder(events, timings, meters.wants_loaders)
        with observing(events), finder.following(meters.stepped), until_cut_short():
            train_fn(rank)
        meters.deliver()
    return done


def run(train_fn, **arguments):
    logs = summary.trusted([rank.log for rank in fit(train_fn, **arguments)])
    return run_of(logs, {}, {})[0].but(guessed=summary.guessed(logs))


def shape(train_fn, **arguments):
    return [(one.rows, one.seconds) for one in run(train_fn, **arguments).rounds]


def thrice(epoch):
    return lambda rank: [epoch(rank) for _ in range(3)]


def validated(rank):
    rank.epoch(loader(3))
    rank.evaluate(loader(2))


def validated_without_gradients(rank):
    rows = loader(3)
    rank.epoch(rows)
    with torch.no_grad():
        rank.evaluate(rows)


def validated_midway(rank):
    for index, _ in enumerate(loader(3)):
        rank.step()
        if index == 1:
            rank.evaluate(loader(2))


def validated_before_a_last_step_that_draws_nothing(rank):
    for index, _ in enumerate(ahead(loader(3))):
        if index == 2:
            rank.evaluate(loader(2))
        rank.step()


def accumulated(rank):
    for _ in loader(3):
        rank.sleep(1)
    rank.step(0)


def nested(rank):
    rows = Rows(row for (batch,) in loader(5, rows=6) for row in batch)
    rank.epoch(DataLoader(rows, batch_size=10))


def validated_inside_a_loader(rank):
    rank.epoch(loader(3))
    rank.evaluate(DataLoader(Rows(metered(loader(2), phase="val")), batch_size=None))


def prefetched_in_a_thread(rank):
    batches = iter(loader(3))
    with ThreadPoolExecutor(1) as thread:
        while thread.submit(next, batches, None).result():
            rank.step()


def without_an_optimiser(rank):
    for _ in loader(3):
        rank.sleep(1)
    with torch.no_grad():
        rank.evaluate(loader(2))


def with_alike_columns(rank):
    rank.epoch(DataLoader(TensorDataset(torch.zeros(30), torch.zeros(30)), batch_size=10))


@pytest.mark.parametrize(
    "epoch",
    [
        validated,
        validated_without_gradients,
        validated_midway,
        validated_before_a_last_step_that_draws_nothing,
        validated_inside_a_loader,
        accumulated,
        nested,
        prefetched_in_a_thread,
        without_an_optimiser,
        with_alike_columns,
        lambda rank: rank.epoch(ahead(loader(3))),
    ],
)
def test_a_round_has_the_rows_and_the_time_of_the_training_alone(epoch):
    assert shape(thrice(epoch), ranks=2) == [(60, 3), (60, 3)]


def test_what_comes_before_the_first_step_is_no_round():
    def train(rank):
        rows = loader(3)
        for _ in range(2):
            rank.evaluate(rows)  # For its statistics.
        prefetched, sanity = ahead(rows), iter(loader(5))
        next(prefetched), next(sanity), next(sanity)
        rank.epoch(prefetched)
        rank.epoch(rows)

    assert shape(train) == [(30, 3)]


def test_what_was_guessed_is_said_and_validation_has_its_own_rate():
    found = run(thrice(validated))
    assert found.rounds[0].samples["val_rows_per_s"] == [0.1]
    assert found.guessed == (
        "trains on a DataLoader over a TensorDataset of 30 rows, going by the steps; leaves out "
        "a DataLoader over a TensorDataset of 20 rows; a pass is a round"
    )


def test_timed_blocks_keep_their_times_while_a_pass_is_in_doubt():
    def epoch(rank):
        for _ in loader(2):
            with timed("forward"):
                rank.sleep(3)
            rank.step(1)

    for one in run(thrice(epoch)).rounds:
        assert (one.stages.consumer["forward"], one.stages.consumer["step"]) == (6, 2)


def test_metered_wins_on_every_rank_even_after_steps_that_cannot_be_counted():
    def train(rank):
        for _ in range(3):
            rank.epoch(DataLoader(["a", "b"], collate_fn=set))
        for _ in range(3):
            rank.epoch(loader(2) if rank.number else metered(loader(2), count=lambda _: 7))

    found = run(train, ranks=2)
    assert ([one.rows for one in found.rounds], found.guessed) == ([14, 14], None)


@pytest.mark.parametrize("wrap", [lambda batches: batches, metered])
def test_the_fits_count_gives_other_units(wrap):
    train = thrice(lambda rank: rank.epoch(wrap(loader(3))))
    assert shape(train, count=lambda batch: batch[0].numel()) == [(60, 3), (60, 3)]


def test_one_long_pass_is_cut_at_the_same_steps_on_every_rank_and_loses_no_row():
    def train(rank):
        rank.epoch(loader(43 - rank.number), 0.125 / (1 + rank.number))

    found = run(train, ranks=2)
    assert [one.batches for one in (found.warm_up, *found.rounds)] == [32, 16, 16, 21]
    assert fit(train)[0].told == [0, 0, 0, 0, 0, 1, 2, 3, 4]


@pytest.mark.parametrize(("batches", "counted"), [(3, 1), (9, 7), (17, 15), (23, 21), (24, 8)])
def test_a_short_pass_still_has_a_warm_up_so_that_its_speed_cannot_change_the_work(
    batches, counted
):
    found = run(lambda rank: rank.epoch(loader(batches), 0.125))
    assert (found.warm_up.batches, found.rounds[0].batches) == (batches - counted, counted)


def test_long_passes_are_cut_throughout_and_short_ones_are_rounds():
    assert shape(thrice(lambda rank: rank.epoch(loader(12)))) == [(20, 2)] * 16
    assert shape(thrice(lambda rank: rank.epoch(loader(9)))) == [(90, 9)] * 2


def test_what_follows_the_last_batch_counts():
    def train(rank):
        rank.epoch(loader(9))
        rank.sleep(5)

    assert shape(train) == [(20, 2), (30, 8)]


def endless(rank):
    for _ in itertools.count():
        with suppress(Exception):
            rank.epoch(loader(3), 1 + rank.number)


def test_a_long_training_ends_at_the_same_step_on_every_rank():
    ranks = fit(endless, ranks=2, limit=Limit(rounds=2, seconds=20))
    assert [rank.steps for rank in ranks] == [22, 22]
    assert shape(endless, limit=Limit(rounds=2, seconds=20)) == [(30, 3)] * 6
    assert shape(endless, limit=Limit(rounds=4, seconds=0)) == [(30, 3)] * 4


def test_an_endless_pass_is_ended_too():
    def train(rank):
        rank.epoch(DataLoader(Rows(itertools.repeat(0)), batch_size=10))

    found = run(train, limit=Limit(rounds=3, seconds=0))
    assert [(one.rows, one.seconds) for one in found.rounds] == [(20, 2)] * 3
    assert found.guessed.endswith("cut into rounds; ended early")


@pytest.mark.parametrize(("ends_metered", "rounds"), [(False, 8), (True, 2)])
def test_a_metered_training_is_ended_only_on_request(ends_metered, rounds):
    def train(rank):
        for _ in range(9):
            rank.epoch(metered(loader(1)))

    assert len(shape(train, limit=Limit(2, 0, ends_metered))) == rounds


def test_a_thread_that_only_prefetches_is_not_ended():
    def train(rank):
        batches, drawn = iter(loader(50)), []
        thread = threading.Thread(target=lambda: [drawn.append(rank.sleep(1)) for _ in batches])
        thread.start()
        thread.join()
        rank.steps = len(drawn)

    (rank,) = fit(train, limit=Limit(2, 0))
    assert (rank.steps, rank.log.ended_early) == (50, True)


def alternating(rank):
    first, second = iter(loader(4)), iter(loader(5))
    for _ in range(4):
        for batches in (first, second):
            rank.epoch([next(batches)])


def only_evaluated(rank):
    with torch.no_grad():
        rank.evaluate(loader(2))


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda rank: rank.epoch([1, 2]), "drew no batch from Ray Data or a DataLoader"),
        (only_evaluated, "drew on a DataLoader over a TensorDataset of 20 rows, but no optimiser"),
        (lambda r: r.epoch(zip(loader(4), loader(5), strict=False)), "40 rows and .* 50 .* zip"),
        (alternating, "Two passes over .* overlap"),
        (lambda r: [r.evaluate(loader(n)) for n in (2, 3)], "20 rows and .* no optimiser stepped"),
        (lambda rank: rank.epoch(DataLoader(["a"], collate_fn=set)), "Pass count="),
    ],
)
def test_where_it_cannot_tell_it_says_what_it_saw(train, message):
    with pytest.raises(RaytrainError, match=message.replace(" zip", ".*zip")):
        run(train)


def test_a_count_that_fails_matters_only_for_the_training():
    def count(batch):
        return {10: 1}[len(batch[0])]

    def epoch(rank):
        rank.epoch(loader(3))
        rank.evaluate(loader(1, rows=4))

    assert shape(thrice(epoch), count=count) == [(3, 3), (3, 3)]
    with pytest.raises(RaytrainError, match=r"count= raised KeyError\(4\)"):
        run(lambda rank: rank.epoch(loader(3, rows=4)), count=count)


def test_a_loaders_iterator_does_what_it_does_outside_a_test():
    class Broken(TensorDataset):
        def __getitem__(self, index):
            return 6 // index

    def train(rank):
        batches = iter(DataLoader(Broken(torch.zeros(3))))
        assert isinstance(batches, _BaseDataLoaderIter)
        assert (len(batches), iter(batches) is batches) == (3, True)
        with pytest.raises(ZeroDivisionError):
            next(batches)
        rank.seen = [int(one) for one in batches]

    assert fit(train)[0].seen == [6, 3]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loader_inside_a_loaders_worker_is_counted_once():
    def epoch(rank):
        rank.epoch(DataLoader(Rows(loader(3)), batch_size=None, num_workers=1))

    assert shape(thrice(epoch)) == [(30, 3), (30, 3)]
