"""Stored rounds of CPU-bound work, on a machine whose speed has changed since."""

import math

import pytest
from builders import measurement, reading, run

from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.model.measurement import PASS, STREAM
from pytest_raytrain.model.rules import Rules


def swinging(speed, follows, slower=1.0, swing=0.1):
    """On a machine whose probes take `speed` times as long, of which the work feels a part."""
    probes = [speed * math.exp(swing * step) for step in (-1, 1, 0, 1, -1, 0, -1, 1, -1, 1)]
    rounds = [
        run(2 * slower * one ** (1.55 * follows), 1, machine=reading(one)).rounds[0]
        for one in probes
    ]
    return measurement(run(1.0).but(rounds=rounds), kind=STREAM)


@pytest.mark.parametrize("follows", [0.65, 1.0])
@pytest.mark.parametrize("speed", [0.8, 1.25])
@pytest.mark.parametrize(("slower", "change"), [(1.0, 0.0), (1.33, -0.25)])
def test_the_interval_allows_for_how_far_work_follows_the_probes(follows, speed, slower, change):
    found = compare(swinging(1.0, follows), swinging(speed, follows, slower), Rules())
    low, high = found.throughput.interval
    assert low < change < high
    assert (found.verdict == "regressed") == (change < 0)


@pytest.mark.parametrize(("speed", "follows"), [(1.5, 1.0), (0.6, 0.65)])
def test_a_very_different_speed_neither_fails_nor_clears_unchanged_work(speed, follows):
    found = compare(swinging(1.0, follows), swinging(speed, follows), Rules())
    assert found.verdict == "inconclusive"


def test_the_correction_alone_makes_no_gain():
    found = compare(swinging(1.0, 0.0, swing=0), swinging(1.3, 0.0, 1.05, swing=0), Rules())
    assert (found.throughput.change > 0.2, found.verdict) == (True, "ok")


def test_the_processors_name_changes_nothing():
    before, now = swinging(1.0, follows=0.6), swinging(1.25, follows=1.0)
    named = now.but(runs=[now.runs[0].but(processor="AMD EPYC 25 17")])
    assert compare(before, named, Rules()).throughput == compare(before, now, Rules()).throughput


@pytest.mark.parametrize(("slower", "verdict"), [(1.0, "inconclusive"), (1.35, "regressed")])
def test_a_slower_machine_fails_no_start_whose_processes_take_turns(slower, verdict):
    before = measurement(run(4.0, machine=reading(own=1.1)), kind=PASS)
    now = measurement(run(4.0 * slower * 1.25**1.55, machine=reading(1.25, own=1.1)), kind=PASS)
    assert compare(before, now, Rules()).verdict == verdict


@pytest.mark.parametrize(
    ("slower", "verdict"), [(0.75, "improved"), (1.0, "ok"), (1.2, "inconclusive")]
)
def test_a_faster_machine_neither_flatters_nor_clears_processes_that_take_turns(slower, verdict):
    before = measurement(run(4.0, machine=reading(own=1.1)), kind=PASS)
    now = measurement(run(4.0 * slower * 0.8**1.55, machine=reading(0.8, own=1.1)), kind=PASS)
    found = compare(before, now, Rules())
    low, high = found.throughput.interval
    assert low < 1 / slower - 1 < high
    assert found.verdict == verdict


def test_a_swinging_machine_widens_the_interval():
    calm, swung = (swinging(1.0, 1.0, swing=swing) for swing in (0.0, 0.1))
    narrow, wide = (compare(side, side, Rules()).throughput.interval for side in (calm, swung))
    assert wide[0] < narrow[0] < 0 < narrow[1] < wide[1]
