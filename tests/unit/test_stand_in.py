"""What works on some batches must do the same on `metered(batches)`, which stays metered."""

import copy
import pickle
from collections import abc

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from pytest_raytrain import metered
from pytest_raytrain.measure.events import Events, Observer
from pytest_raytrain.measure.ranks.metered import observing


class Passes(Observer):
    def __init__(self):
        self.rows, self.first_waits, self.now = [], [], 0.0

    def pass_began(self, one):
        self.rows.append(0)

    def batch_ready(self, one, batch):
        if not self.rows[-1]:
            self.first_waits.append(one.got - one.asked)
        self.rows[-1] += one.rows


@pytest.fixture
def passes():
    heard = Passes()
    with observing(Events(lambda: heard.now, [heard])):
        yield heard


class Unsized:
    def __iter__(self):
        return iter([np.zeros(4), np.zeros(2)])


class OwnLoader(DataLoader):
    def __init__(self, dataset):
        super().__init__(dataset, batch_size=4)


def loader(**options):
    return DataLoader(torch.arange(6), batch_size=4, **options)


KINDS = [list, DataLoader, Unsized, abc.Iterator, abc.Generator, abc.Sized, abc.Sequence]
USES = {
    "isinstance": lambda batches: [isinstance(batches, kind) for kind in (*KINDS, abc.Hashable)],
    "hasattr": lambda batches: [hasattr(batches, n) for n in ("__len__", "__next__", "__enter__")],
    "len": len,
    "bool": bool,
    "index": lambda batches: len(batches[-1]),
    "vars": lambda batches: sorted(vars(batches)),
    "name": lambda batches: type(batches).__name__,
    "equals itself": lambda batches: (batches == batches, batches != batches),
    "hash": lambda batches: batches in {batches},
    "pickle": lambda batches: [len(one) for one in pickle.loads(pickle.dumps(batches))],
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "make",
    [list, lambda: list(Unsized()), Unsized, lambda: (one for one in Unsized()), loader],
    ids=["empty", "list", "unsized", "generator", "DataLoader"],
)
def test_a_use_gives_the_same_value_or_the_same_error(passes, make, use):
    def outcome(batches):
        try:
            return USES[use](batches)
        except (TypeError, IndexError) as error:
            return type(error)

    assert outcome(metered(make())) == outcome(make())
    assert passes.rows == []


@pytest.mark.parametrize(
    "derive",
    [
        copy.copy,
        copy.deepcopy,
        lambda old: type(old)(old.dataset, batch_size=4),
        lambda old: type(old)(old.dataset, batch_size=4, timeout=old.timeout),
        lambda old: DataLoader(old.dataset, batch_size=4, timeout=old.timeout),
        lambda old: copy.deepcopy(DataLoader(old.dataset, batch_size=4, timeout=old.timeout)),
    ],
)
def test_what_is_made_from_it_is_metered_once_and_the_original_is_not(passes, derive):
    original = loader()
    derived = derive(metered(original))
    for batches in (derived, original, derived):
        assert [one.tolist() for one in batches] == [[0, 1, 2, 3], [4, 5]]
    assert passes.rows == [6, 6]


def test_a_loader_with_arguments_of_its_own_is_built_anew(passes):
    built = type(metered(OwnLoader(torch.arange(6))))(torch.arange(3))
    assert (isinstance(built, OwnLoader), len(list(built)), passes.rows) == (True, 1, [3])


def test_a_rebuilt_loader_keeps_its_timeout_and_can_be_pickled(passes):
    built = loader(timeout=metered(loader(timeout=7)).timeout)
    assert built.timeout == pickle.loads(pickle.dumps(built)).timeout == 7


def test_attributes_are_set_on_the_batches_themselves(passes):
    original = Unsized()
    metered(original).epoch = 3
    assert vars(original) == {"epoch": 3}
    del metered(original).epoch
    assert vars(original) == {}


def test_a_with_block_gives_the_metered_batches(passes, tmp_path):
    (tmp_path / "lines").write_text("a\nb\n")
    with metered((tmp_path / "lines").open(), count=lambda line: 1) as lines:
        assert list(lines) == ["a\n", "b\n"]
    assert (lines.closed, passes.rows) == (True, [2])


def test_next_draws_from_one_pass_of_any_iterable(passes):
    batches = metered(Unsized())
    assert (len(next(batches)), [len(one) for one in batches], passes.rows) == (4, [2], [6])


def test_random_numbers_are_drawn_in_the_same_order(passes):
    def draw(batches):
        torch.manual_seed(0)
        iterator = iter(batches)
        return torch.rand(1).item(), next(iterator).tolist()

    assert draw(metered(loader(shuffle=True))) == draw(loader(shuffle=True))


def test_an_iteration_starts_once_and_its_start_is_part_of_the_first_wait(passes):
    class SlowToStart:
        def __iter__(self):
            passes.now += 5
            self.left = iter(Unsized())
            return self

        def __next__(self):
            return next(self.left)

    batches = metered(SlowToStart())
    iter(batches)  # Discarded, as by Lightning's check.
    for _ in batches:
        pass
    early = iter(batches)
    passes.now += 100
    next(early)
    assert (passes.rows, passes.first_waits, passes.now) == ([6, 4], [5, 0], 115)
