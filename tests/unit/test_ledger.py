"""The audit of rows, against train functions that keep their own record of what they learnt."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from simulation import Simulation

from pytest_raytrain import EpochAudit, RaytrainError, Recovery, metered
from pytest_raytrain.faults.ledger import Expected, audit
from pytest_raytrain.faults.observer import ids_in
from pytest_raytrain.faults.plan import Fault
from pytest_raytrain.faults.timeline import RankProgress, Timeline, Worker


@dataclass
class Job:
    rows: int = 40
    batch: int = 4
    epochs: int = 3
    every: int = 3
    at_epoch_end: bool = False
    drop_last: bool = False
    same_order: bool = True
    pads: bool = False
    skips_extra: int = 0
    epoch_shift: int = 0
    loads: bool = True
    max_steps: int | None = None

    def batches(self, rank, epoch):
        order = list(range(self.rows))
        random.Random(f"{epoch} {self.same_order or rank.attempt}").shuffle(order)
        order += order[: self.pads * (-self.rows % rank.ranks)]
        own = order[rank.number :: rank.ranks][: len(order) // rank.ranks]
        batches = [own[start : start + self.batch] for start in range(0, len(own), self.batch)]
        return [{"id": np.array(b)} for b in batches if len(b) == self.batch or not self.drop_last]

    def __call__(self, rank):
        epoch, done, steps, learnt = 0, 0, 0, []
        if self.loads and (states := rank.load()):
            epoch, done, steps, learnt = states[rank.number]
            epoch, done = epoch + self.epoch_shift, done + self.skips_extra
        while epoch < self.epochs:
            for batch in metered(self.batches(rank, epoch)[done:], row_ids="id"):
                rank.sleep(1)
                learnt += [(epoch, row) for row in batch["id"].tolist()]
                done, steps = done + 1, steps + 1
                if steps % self.every == 0:
                    rank.report((epoch, done, steps, learnt))
                if steps == self.max_steps:
                    return learnt
            epoch, done = epoch + 1, 0
            if self.at_epoch_end:
                rank.report((epoch, done, steps, learnt))
        return learnt


def recover(job, *steps, ranks=2, rows=None, epochs=None, left_out=0):
    fit = Simulation(job, [Fault("kill_worker", step, ranks - 1) for step in steps], ranks)
    ledger = audit(fit.timeline, Expected(rows and range(rows), epochs, left_out))
    figures = {"result": None, "restarts": 0, "faults": [], "rows": 0, "seconds": 0, "goodput": 0}
    return Recovery(**figures, _ledger=ledger), Counter(row for own in fit.values for row in own)


JOBS = st.builds(
    Job,
    rows=st.integers(20, 45),
    batch=st.integers(1, 6),
    every=st.integers(1, 9),
    at_epoch_end=st.booleans(),
    drop_last=st.booleans(),
)
STEPS = st.lists(st.integers(0, 20), max_size=4).map(sorted)


@settings(max_examples=300)
@given(JOBS, STEPS, st.integers(1, 3))
def test_a_sound_resume_is_never_blamed(job, steps, ranks):
    recovery, learnt = recover(job, *steps, ranks=ranks, rows=job.rows, epochs=3)
    assert (recovery.lost, recovery.repeated) == ({}, {})
    for number, epoch in enumerate(recovery.epochs):
        assert epoch.left_out == [row for row in range(job.rows) if (number, row) not in learnt]
    unaided = recover(job, *steps, ranks=ranks)[0].epochs
    assert [(epoch.lost, epoch.repeated) for epoch in unaided] == [([], [])] * 3


@settings(max_examples=300)
@given(st.integers(1, 9), st.booleans(), STEPS, st.integers(1, 2))
def test_skipping_batches_of_another_order_is_told_row_by_row(every, at_epoch_end, steps, ranks):
    job = Job(every=every, at_epoch_end=at_epoch_end, same_order=False)
    recovery, learnt = recover(job, *steps, ranks=ranks, rows=40)
    for number, epoch in enumerate(recovery.epochs):
        assert epoch.lost == [row for row in range(40) if learnt[number, row] == 0]
        assert epoch.repeated == [row for row in range(40) if learnt[number, row] > 1]


@pytest.mark.parametrize("rows", [None, 43])
@pytest.mark.parametrize("drop_last", [False, True])
def test_one_batch_too_many_skipped_is_not_taken_for_a_remainder(rows, drop_last):
    recovery, _ = recover(Job(rows=43, drop_last=drop_last, skips_extra=1), 4, rows=rows)
    assert (list(recovery.lost), recovery.repeated) == ([0], {})
    assert len(recovery.lost[0]) >= 8


def test_an_epoch_too_many_or_too_few_is_seen_if_their_number_is_given():
    again, _ = recover(Job(every=99, at_epoch_end=True, epoch_shift=-1), 7, epochs=3)
    assert (again.lost, again.repeated) == ({}, {0: list(range(40))})
    short, _ = recover(Job(every=99, at_epoch_end=True, epoch_shift=1), 7, epochs=3)
    assert (short.lost, short.repeated) == ({1: list(range(40))}, {})
    assert len(again.epochs) == len(short.epochs) == 3


@pytest.mark.parametrize(
    ("job", "steps"),
    [
        (Job(epochs=5, every=99, at_epoch_end=True, epoch_shift=1), [12]),
        (Job(epochs=6, every=99, at_epoch_end=True, epoch_shift=1), [7, 12]),
        (Job(epochs=4, every=3, epoch_shift=1), [4]),
        (Job(epochs=4, every=99, at_epoch_end=True, epoch_shift=-1), [12]),
    ],
)
def test_the_epoch_that_a_restart_skipped_or_redid_is_the_one_named(job, steps):
    recovery, learnt = recover(job, *steps, rows=40, epochs=job.epochs)
    times = {(epoch, row): learnt[epoch, row] for epoch in range(job.epochs) for row in range(40)}
    for told, is_wrong in [(recovery.lost, (0).__eq__), (recovery.repeated, (1).__lt__)]:
        named = {(epoch, row) for epoch, rows in told.items() for row in rows}
        assert named == {place for place, count in times.items() if is_wrong(count)}


def test_an_epoch_that_either_restart_may_have_skipped_is_not_guessed():
    recovery, _ = recover(Job(every=99, at_epoch_end=True), 7, 12, epochs=4)
    with pytest.raises(RaytrainError, match="A restart skipped a whole epoch"):
        _ = recovery.lost


def test_a_function_that_starts_afresh_keeps_only_its_last_attempt():
    recovery, _ = recover(Job(loads=False, same_order=False), 7, epochs=3)
    assert ([epoch.rows for epoch in recovery.epochs], recovery.repeated) == ([40] * 3, {})


def epochs_of(sizes, resumed_sizes, batch=4):
    """Trains on so many rows in each epoch, and on others once it has resumed."""

    def train(rank):
        states = rank.load()
        for epoch in range(states[0] if states else 0, len(sizes)):
            ids = np.arange((resumed_sizes if states else sizes)[epoch])
            for _ in metered(np.split(ids, range(batch, len(ids), batch)), row_ids=lambda b: b):
                rank.sleep(1)
            rank.report(epoch + 1)
        return []

    return train


def test_a_later_epoch_that_is_short_excuses_nothing():
    recovery, _ = recover(epochs_of([40] * 3, [40, 40, 16]), 12, ranks=1)
    assert recovery.lost == {2: list(range(16, 40))}


def test_drop_last_is_not_assumed_where_other_epochs_disprove_it():
    recovery, _ = recover(epochs_of([43] * 3, [43, 40, 43]), 12, ranks=1, rows=43)
    assert recovery.lost == {1: [40, 41, 42]}


def test_a_loader_may_be_said_to_leave_out_more():
    job = epochs_of([24] * 2, [24] * 2)
    assert list(recover(job, 8, ranks=1, rows=40)[0].lost) == [0, 1]
    assert recover(job, 8, ranks=1, rows=40, left_out=16)[0].lost == {}
    assert recover(job, 8, ranks=1)[0].lost == {}


@pytest.mark.parametrize("rows", [None, 40])
def test_stopping_at_a_number_of_steps_is_by_design_and_excuses_no_other_epoch(rows):
    assert recover(Job(max_steps=12), 7, rows=rows)[0].lost == {}
    assert list(recover(Job(max_steps=11, skips_extra=1), 7, rows=rows)[0].lost) == [1]


def test_a_death_between_two_passes_does_not_join_them():
    def train(rank):
        states = rank.load()
        for epoch in range(states[0] if states else 0, 3):
            for batch in metered([{"id": [0]}, {"id": [1]}], row_ids="id"):
                rank.sleep(1)
                if batch["id"] == [1]:
                    rank.report(epoch + 1)
            if not states:
                raise RuntimeError
        return []

    recovery, _ = recover(train, ranks=1, rows=2, epochs=3)
    assert (recovery.lost, recovery.repeated) == ({}, {})


def test_a_distributed_samplers_padding_is_by_design():
    recovery, learnt = recover(Job(rows=41, pads=True), 7, rows=41)
    assert (max(learnt.values()), recovery.lost, recovery.repeated) == (2, {}, {})


def test_what_the_ledger_cannot_know_is_an_error_and_no_clean_bill():
    with pytest.raises(RaytrainError, match="No epoch was whole"):
        assert recover(Job(epochs=1, skips_extra=1), 3)[0].lost
    assert len(recover(Job(epochs=1, skips_extra=1), 3, rows=40)[0].lost[0]) == 8
    with pytest.raises(RaytrainError, match="10 ids that are not among rows=, such as 30"):
        recover(Job(), rows=30)
    without_ids, _ = recover(lambda rank: list(metered([(1,)], count=len)), ranks=1)
    for name in ("lost", "repeated"):
        with pytest.raises(RaytrainError, match="row_ids="):
            getattr(without_ids, name)


def test_ids_are_plain_values_whatever_holds_them():
    for column in (torch.tensor([1, 2]), np.array([1, 2]), pa.array([1, 2]), [*torch.arange(1, 3)]):
        found = ids_in({"id": column}, "id")
        assert (found, set(map(type, found))) == ([1, 2], {int})
    assert ids_in([np.array(["a", "b"])], lambda batch: batch[0]) == ["a", "b"]
    assert ids_in({"id": np.array([[1, 2], [3, 4]])}, "id") == [(1, 2), (3, 4)]
    with pytest.raises(RaytrainError, match=r"finds no ids .*KeyError\('id'\)"):
        ids_in({}, "id")
    with pytest.raises(RaytrainError, match="an id for each row"):
        ids_in({"id": torch.tensor(1)}, "id")


def splits_what_is_left(rows, loses=0):
    """Two epochs in batches of 2, a checkpoint at every step, and an equal split of the rest."""

    def train(rank):
        states = rank.load()
        epoch, done = states[0] if states else (0, 0)
        done += loses * bool(states)
        for number in range(epoch, 2):
            own = np.arange(done, rows - (rows - done) % rank.ranks)[rank.number :: rank.ranks]
            for batch in metered(np.split(own, range(2, len(own), 2)), row_ids=lambda b: b):
                done += len(batch) * rank.ranks
                rank.report((number, done))
            done = 0
        return []

    return train


@pytest.mark.parametrize("sizes", list(itertools.permutations([1, 2, 3, 4], 2)))
@pytest.mark.parametrize("rows", [36, 37, 38, 39, 41])
def test_a_resize_may_leave_out_the_remainder_of_the_new_split_and_no_more(sizes, rows):
    def lost(**arguments):
        job = splits_what_is_left(rows, **arguments)
        timeline = Simulation(job, [Fault("kill_worker", 2, 0)], list(sizes)).timeline
        epochs = audit(timeline, Expected(range(rows), 2)).epochs
        assert not any(epoch.repeated for epoch in epochs)
        return [bool(epoch.lost) for epoch in epochs]

    assert lost() == [False, False]
    assert lost(loses=2 * sizes[1]) == [True, False]


def test_a_checkpoint_without_a_preempted_rank_keeps_that_ranks_rows():
    timeline = Timeline([])
    whole, preempted, again = Worker("a", 0), Worker("a", 1), Worker("b", 0)
    for who in (whole, preempted):
        timeline.began(who)
        timeline.began_pass(who)
        timeline.drew(who, 1, [who.rank])
    timeline.reported(whole, RankProgress(1, 1, True, 0.0))
    timeline.accepted("path")
    timeline.began(again)
    timeline.opened(again, "path", 0.0)
    timeline.began_pass(again)
    timeline.drew(again, 1, [2])
    timeline.ran_out(again, 0)
    timeline.returned(again, RankProgress(1, 1, False, 0.0), 0.0)
    assert audit(timeline, Expected(range(3), 1)).epochs == [EpochAudit(3, [], [], [])]
