"""Judging two sides that took turns."""

import pytest
from builders import measurement, reading, result_of

from pytest_raytrain import Gate
from pytest_raytrain.gate import slicing
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.overall import overall
from pytest_raytrain.model.figures import joined
from pytest_raytrain.model.measurement import FIT, STREAM, Metric, Round, Run
from pytest_raytrain.model.rules import Rules

RULES = Rules(tolerance=0.05, side_by_side=True)


def side(times, cores=2.0, whole=1, machines=None, launch=0, **fields):
    """One launch, of which the first rounds ran whole."""
    machines = machines or [reading(own=cores)] * len(times)
    rounds = [
        Round(
            rows=100,
            seconds=float(seconds),
            machine=machine,
            pair=100 * launch + pair,
            sliced=pair >= whole,
        )
        for pair, (seconds, machine) in enumerate(zip(times, machines, strict=True))
    ]
    return measurement(Run(rounds=rounds), **fields)


def change(before, now):
    return compare(before, now, RULES).throughput


SWINGS = [1.0, 1.6, 0.8, 1.3, 2.0, 0.9, 1.1, 1.7, 1.0, 1.4, 0.8]


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "ok"), (1 / 0.9, "regressed"), (0.8, "improved")]
)
def test_what_the_machine_does_to_both_sides_cancels(factor, verdict):
    found = change(side(SWINGS), side([factor * one for one in SWINGS]))
    assert (found.verdict, found.change) == (verdict, pytest.approx(1 / factor - 1))


def test_whole_rounds_give_the_figures_and_slices_the_change():
    found = result_of(side([1] + [2] * 9), side([1.1] + [2.5] * 9), RULES)
    assert (found.method, found.baseline.rows_per_s) == ("slices", 100)
    assert (found.rows_per_s, found.change) == pytest.approx((100 / 1.1, -0.2))
    assert found.adjusted_rows_per_s == pytest.approx(80)
    again = type(found).model_validate_json(found.model_dump_json())
    assert result_of(again.baseline.measurement, again.measurement, again.rules) == found


def test_the_interval_allows_for_the_launch_however_steady_the_rounds():
    def width(kind, launches):
        sides = [joined([side([1] * 60, kind=kind, launch=n) for n in range(launches)])] * 2
        return change(*sides).interval[1]

    assert 0.02 < width(None, 1) < width(FIT, 1)
    assert width(FIT, 4) < 0.6 * width(FIT, 1)


def test_launches_that_disagree_widen_it():
    before = joined([side([1] * 20), side([1] * 20, launch=1)])
    now = joined([side([1] * 20), side([1.2] * 20, launch=1)])
    assert change(before, now).verdict == "inconclusive"


def test_stalls_that_the_new_code_brings_are_no_doubt():
    times = [2.0 if place % 20 in (3, 4, 15) else 1.0 for place in range(60)]
    assert change(side([1] * 60), side(times)).verdict == "regressed"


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
    assert slicing.suits(slicing.paired_rounds(before, now)) == suits


def test_added_waiting_is_judged_by_the_whole_rounds_alone():
    machines = [reading(own=1.8)] * 8 + [reading(own=1.895)] * 6
    now = side([1 / 0.9] * 8 + [1.055] * 6, whole=8, machines=machines)
    found = change(side([1] * 14, whole=8), now)
    assert (found.verdict, found.change) == ("regressed", pytest.approx(-0.1))


@pytest.mark.parametrize("whole_runs", [False, True])
def test_drift_that_both_sides_share_cancels_in_a_metric_too(whole_runs):
    def drifting(factor):
        rounds = [
            Round(rows=1, seconds=factor * swing, samples={"m": [factor * swing]}, pair=pair)
            for pair, swing in enumerate(SWINGS)
        ]
        runs = [Run(rounds=[round_]) for round_ in rounds] if whole_runs else [Run(rounds=rounds)]
        return measurement(*runs, metrics={"m": Metric(unit="s", better="lower")})

    rules = Rules(side_by_side=True, whole_runs=whole_runs, metrics={"m": Gate()})
    found = compare(drifting(1), drifting(1.18), rules)
    assert (found.throughput.verdict, found.metrics["m"].verdict) == ("regressed", "regressed")
    assert found.metrics["m"].interval == pytest.approx((-0.18, -0.18), abs=0.04)


def pooled(*sides):
    rules = [Rules(tolerance=tolerance, side_by_side=True) for _, tolerance in sides]
    before = side([1] * 15, whole=15)
    results = [
        result_of(before, side(times, whole=15), own)
        for (times, _), own in zip(sides, rules, strict=True)
    ]
    assert {result.outcome for result in results} == {"passed"}
    return overall(results).verdict


def test_what_fails_no_test_by_right_does_not_fail_them_overall():
    hiccup = [1.0] * 7 + [6.0] + [1.0] * 7
    assert pooled((hiccup, 0.1), (hiccup, 0.1)) == "inconclusive"
    assert pooled(([1 / 0.52] * 15, 0.5), ([1 / 0.93] * 15, 0.1)) == "ok"


def test_what_a_streams_cuts_move_between_rounds_does_not_widen_its_interval():
    cut = [1.06, 0.94] * 9
    stream, calls = (change(side([1] * 18, kind=k), side(cut, kind=k)) for k in (STREAM, None))
    assert stream.interval[1] < 0.8 * calls.interval[1]
