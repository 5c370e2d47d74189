"""Judging two sides that took turns."""

import math
import random

import pytest
from builders import measurement, reading

from pytest_raytrain.gate import alternation, slicing
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.model import FIT, Round, Run
from pytest_raytrain.gate.pairs import pairs_by_run
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.results.judged import judged
from pytest_raytrain.results.result import Result

RULES = Rules(tolerance=0.05, side_by_side=True)


def side(times, cores=2.0, whole=1, machines=None, **fields):
    """One launch, of which the first rounds ran whole."""
    machines = machines or [reading(own=cores)] * len(times)
    rounds = [
        Round(rows=100, seconds=float(seconds), machine=machine, pair=pair, sliced=pair >= whole)
        for pair, (seconds, machine) in enumerate(zip(times, machines, strict=True))
    ]
    return measurement(Run(rounds=rounds), **fields)


def change(before, now):
    return compare(*slicing.trusted(before, now), RULES).throughput


SWINGS = [1.0, 1.6, 0.8, 1.3, 2.0, 0.9, 1.1, 1.7, 1.0, 1.4, 0.8]


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "ok"), (1 / 0.9, "regressed"), (0.8, "improved")]
)
def test_what_the_machine_does_to_both_sides_cancels(factor, verdict):
    found = change(side(SWINGS), side([factor * one for one in SWINGS]))
    assert (found.verdict, found.change) == (verdict, pytest.approx(1 / factor - 1))


def test_whole_rounds_give_the_figures_and_slices_the_change():
    blank = Result(test="t", nodeid="t")
    found = judged(blank, side([1] + [2] * 9), side([1.1] + [2.5] * 9), RULES)
    assert (found.method, found.baseline.rows_per_s) == ("slices", 100)
    assert (found.rows_per_s, found.change) == pytest.approx((100 / 1.1, -0.2))
    assert found.adjusted_rows_per_s == pytest.approx(80)
    again = Result.model_validate_json(found.model_dump_json())
    assert judged(blank, again.baseline.measurement, again.measurement, again.rules) == found


def test_the_interval_allows_for_the_launch_however_steady_the_rounds():
    def width(kind, launches):
        sides = [alternation.joined([side([1] * 60, kind=kind)] * launches)] * 2
        return change(*sides).interval[1]

    assert 0.02 < width(None, 1) < width(FIT, 1)
    assert width(FIT, 4) < 0.6 * width(FIT, 1)


def test_launches_that_disagree_widen_it():
    before = alternation.joined([side([1] * 20)] * 2)
    now = alternation.joined([side([1] * 20), side([1.2] * 20)])
    assert change(before, now).verdict == "inconclusive"


def test_stalls_that_the_new_code_brings_are_no_doubt():
    times = [1.0] * 20
    for place in (3, 4, 15):
        times[place] = 2.0
    assert change(side([1] * 20), side(times)).verdict == "regressed"


@pytest.mark.parametrize("place", range(1, 10))
def test_one_hiccup_neither_fails_a_test_nor_hides_a_drop(place):
    hiccup = [1.0] * place + [4.0] + [1.0] * (9 - place)
    assert change(side([1] * 10), side(hiccup)).verdict != "regressed"
    assert change(side(hiccup), side([1.2] * 10)).verdict == "regressed"


def test_a_neighbour_in_one_sides_whole_rounds_is_no_drop():
    busy = reading(own=1.0, others=1.0)
    machines = [busy if place % 3 == 0 else reading() for place in range(12)]
    now = side([2 if one is busy else 1 for one in machines], whole=12, machines=machines)
    found = change(side([1] * 12, whole=12), now)
    assert (found.verdict != "regressed", found.change) == (True, pytest.approx(0, abs=0.02))


def with_cores(whole, sliced, count=6):
    return [reading(own=whole)] + [reading(own=sliced)] * count


@pytest.mark.parametrize(
    ("before", "now", "suits"),
    [
        (side([1] * 7), side([1] * 7), True),
        (side([1] * 7), side([1.4] * 7, cores=1.86), True),
        (side([1] * 7, whole=0), side([1] * 7, whole=0), False),
        (side([0.1] * 7), side([0.1] * 7), False),
        (side([1] * 7, cores=1.0), side([1] * 7), False),
        (side([1] * 7), side([1.11] + [1.055] * 6, machines=with_cores(1.8, 1.895)), False),
        (side([1] * 7), side([1.2] + [1] * 6, machines=with_cores(1.66, 2.0)), False),
        (side([1] * 7), side([1.5] + [1] * 6), False),
    ],
    ids=[
        "computes",
        "computes-longer",
        "never-ran-whole",
        "brief",
        "other-waits",
        "wait-half-hidden",
        "wait-all-hidden",
        "whole-is-slower",
    ],
)
def test_when_slices_can_be_trusted(before, now, suits):
    assert slicing.suits(*pairs_by_run(before.runs, now.runs)) == suits


def test_added_waiting_is_judged_by_the_whole_rounds_alone():
    machines = [reading(own=1.8)] * 8 + [reading(own=1.895)] * 6
    now = side([1 / 0.9] * 8 + [1.055] * 6, whole=8, machines=machines)
    found = change(side([1] * 14, whole=8), now)
    assert (found.verdict, found.change) == ("regressed", pytest.approx(-0.1))


def verdict_of(drop, chance):
    """Rounds and launches until the rules stop. Pairs differ by 4%, and launches by 1.5%."""
    before, now = [], []
    while not (now and alternation.enough_launches(before, now, RULES)):
        launch, times = chance.gauss(0, 0.015), []
        before, now = [*before, None], [*now, None]
        while not (times and alternation.enough_turns(before, now, RULES)):
            times += [math.exp(chance.gauss(launch, 0.04)) / (1 - drop) * 2 for _ in range(3)]
            before[-1], now[-1] = side([2] * len(times)), side(times)
    return compare(*alternation.compared(before, now), RULES).verdict


def test_looking_again_and_again_keeps_the_verdicts_right():
    chance = random.Random(0)
    same = [verdict_of(0, chance) for _ in range(40)]
    assert ({*same} <= {"ok", "inconclusive"}, same.count("ok") >= 36) == (True, True)
    assert [verdict_of(0.1, chance) for _ in range(40)].count("regressed") >= 38


@pytest.mark.parametrize(
    ("factor", "kind", "launches"), [(1, None, 1), (1.5, None, 1), (1.05, None, 3), (1.05, FIT, 3)]
)
def test_only_a_marginal_verdict_launches_again(factor, kind, launches):
    sides = [side([1] * 12, kind=kind)], [side([factor] * 12, kind=kind)]
    stops = [alternation.enough_launches(*(one * n for one in sides), RULES) for n in (1, 2, 3)]
    assert stops.index(True) + 1 == launches
