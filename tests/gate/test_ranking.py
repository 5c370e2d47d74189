"""Ranking, on sides that have no process."""

import random

import pytest
from builders import measurement, new_result, result_of, run
from fake_sides import FakeLauncher, Work

from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.ranking import rank, sweeps_among
from pytest_raytrain.compare.session import Session
from pytest_raytrain.explain.sweeps import effects
from pytest_raytrain.report import markdown, ranking


def case(seconds=1.0, kind="call", **params):
    name = f"t[{'-'.join(map(str, params.values()))}]"
    blank = new_result(name, params={key: str(it) for key, it in params.items()})
    return result_of(None, measurement(run(seconds), kind=kind), blank=blank)


def ranked(cases, works, seed=0, pace=None):
    """`cases` have run by themselves, and `works` are what they are in turns."""
    by_name, chance = dict(zip((it.test for it in cases), works, strict=True)), random.Random(seed)
    theirs, ours = (FakeLauncher(name, by_name, [], chance) for name in ("other", "ours"))
    found = rank(sweeps_among(cases), Session(theirs, pace or Pace(), ours=ours))
    return sorted(found, key=lambda result: list(by_name).index(result.test))


def test_the_turns_decide_and_not_the_moment_at_which_a_case_ran_by_itself():
    cases = [case(seconds, n=n) for n, seconds in enumerate([0.5, 1.0, 1.0, 1.0])]
    found = ranked(cases, [Work(1.5), Work(1.0), Work(3.0), Work(1.0)])
    assert [result.rank for result in found] == [3, 1, 4, 1]
    assert [it.ranking.change for it in found] == pytest.approx([-1 / 3, 0, -2 / 3, 0])
    assert found[2].ranking.pairs < found[3].ranking.pairs


def test_under_noise_identical_cases_share_a_rank_and_the_best_is_first():
    cases = [case(n=n) for n in range(4)]
    works = [Work(seconds, spread=0.04, launch_spread=0.005) for seconds in (1.2, 1.0, 1.2, 1.0)]
    found = [[result.rank for result in ranked(cases, works, seed)] for seed in range(30)]
    assert found.count([3, 1, 3, 1]) >= 27


def test_the_setting_that_mattered_and_the_scaling():
    grid = [(workers, size) for workers in (1, 2, 4) for size in (8, 16)]
    cases = [case(num_workers=workers, size=size) for workers, size in grid]
    found = ranked(cases, [Work({1: 3.0, 2: 1.5, 4: 1.0}[workers]) for workers, _ in grid])
    assert effects(found) == [("num_workers", pytest.approx(3), True), ("size", 1, False)]
    efficiencies = [result.ranking.scaling_efficiency for result in found]
    assert efficiencies == pytest.approx([1, 1, 1, 1, 0.75, 0.75])
    text = markdown.render(found, complete=True)
    assert "| `4-8` | 100 | best | 75% | 1 |" in text
    assert "4-8 and 4-16 cannot be told apart, and share rank 1." in text
    assert "size made no difference that could be told." in text


def test_a_number_that_counts_no_workers_has_no_scaling():
    found = ranked([case(prefetch_factor=1), case(prefetch_factor=2)], [Work(2.0), Work(1.0)])
    assert "scaling" not in ranking.table(found)[0]


def test_cases_that_cannot_both_be_alive_take_turns_in_whole_runs():
    works = [Work(seconds, beside_another="fails") for seconds in (2.0, 1.0)]
    assert [result.rank for result in ranked([case(n=0), case(n=1)], works)] == [2, 1]


def test_a_case_that_gives_no_turns_has_no_rank_and_says_why():
    cases = [case(n=n) for n in range(3)]
    found = ranked(cases, [Work(), Work(2.0), Work(alone="fails")])
    assert [result.rank for result in found] == [1, 2, None]
    assert "OSError: Address in use" in found[2].ranking.note
    found = ranked(cases, [Work()] * 3, pace=Pace(budget_s=1e-9))
    assert {result.rank for result in found} == {None}
    assert "the budget of" in found[1].ranking.note


def test_only_like_measurements_of_one_parametrised_test_are_ranked():
    assert sweeps_among([case(n=0), case(n=1, kind="stream"), case(n=2).having(verdict=None)]) == []
