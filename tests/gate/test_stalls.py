"""Stalls, hiccups and work that settles: whole saves and comparisons, on simulated rounds."""

import itertools
import math
import random

import pytest
from builders import measurement, reading, result_of, run
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_raytrain import Gate
from pytest_raytrain.gate.comparison import compare, detectable_drop
from pytest_raytrain.gate.stopping import enough
from pytest_raytrain.model.measurement import FIT, Metric, Round, Run
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report.verdict import about_a_save

RULES, SAVE = Rules(), Rules(purpose="save")


def measured(seconds, before, rules):
    """`seconds` of each round, by its number from 1."""
    for count in itertools.count(1):
        now = measurement(run([seconds(number) for number in range(1, count + 1)]))
        if enough(before, now, rules):
            return now


def steady(usual=0.21):
    return lambda number: usual


def every(period, stall, usual=0.21, phase=0):
    return lambda number: usual + stall * ((number + 1 + phase) % period == 0)


def once(number, stall, usual=0.21):
    return at({number}, stall, usual)


def at(rounds, stall, usual=0.21):
    return lambda number: usual + stall * (number in rounds)


def settling(until, slow, fast):
    return lambda number: slow if number <= until else fast


def growing(usual, rate):
    return lambda number: usual * (1 + rate * number)


CASES = {
    "a stall every 5": (steady(), every(5, 0.42), "regressed"),
    "a stall every 10": (steady(), every(10, 4.2), "regressed"),
    "a small stall every 10": (steady(), every(10, 0.34), "regressed"),
    "a stall every 3, in long rounds": (steady(5), every(3, 10, 5), "regressed"),
    "a stall every 5, in long rounds": (steady(5), every(5, 15, 5), "regressed"),
    "a hiccup in the save, then 3x": (once(4, 2), steady(0.63), "regressed"),
    "a hiccup in the save, then 20%": (once(10, 9), steady(0.26), "regressed"),
    "a hiccup in a long save, then 20%": (once(2, 60, 5), steady(6.25), "regressed"),
    "a hiccup in the save, then stalls": (once(4, 5), every(10, 4.2), "regressed"),
    "a hiccup in the save, and no change": (once(4, 2), steady(), "ok"),
    "a hiccup in the comparison": (steady(), once(3, 9), "inconclusive"),
    "a hiccup in a long comparison": (steady(5), once(3, 60, 5), "inconclusive"),
    "a hiccup on top of a regression": (steady(), once(3, 9, 0.27), "regressed"),
    "one stall in every run": (once(3, 2), once(3, 2.5), "ok"),
    "one stall in every long run": (once(3, 20, 5), once(3, 25, 5), "ok"),
    "checkpoints, unchanged": (every(5, 0.42), every(5, 0.42), "ok"),
    "rare checkpoints, unchanged": (every(10, 4.2), every(10, 4.2), "ok"),
    "rare checkpoints, shifted": (every(10, 4.2), every(10, 4.2, phase=6), "ok"),
    "checkpoints in long rounds": (every(5, 15, 5), every(5, 15, 5), "inconclusive"),
    "checkpoints that take longer": (every(5, 0.42), every(5, 0.84), "regressed"),
    "checkpoints that come more often": (every(6, 0.42), every(3, 0.42), "regressed"),
    "slower between checkpoints": (every(5, 0.42), every(5, 0.42, 0.27), "regressed"),
    "odd stalls, elsewhere": (at({2, 3, 8}, 1), at({1, 4, 5, 9, 11, 12}, 1), "inconclusive"),
    "odd stalls, and slower between": (at({2, 3, 8}, 1), at({2, 3, 8}, 1, 0.42), "regressed"),
    "two hiccups in the save, then 3x": (at({2, 7}, 2), steady(0.63), "regressed"),
    "two hiccups in the save, then 2x": (at({2, 7}, 2), steady(0.42), "regressed"),
    "four hiccups in the save, then 20%": (at({1, 2, 6, 9}, 3), steady(0.26), "regressed"),
    "two hiccups in a long save, then 20%": (at({2, 7}, 60, 5), steady(6.25), "regressed"),
    "two small hiccups in the comparison": (steady(), at({2, 7}, 0.2), "inconclusive"),
    "a burst in the save, then 20%": (at({2, 3, 4}, 2), steady(0.26), "regressed"),
    "small hiccups in the save, then stalls": (at({2, 7}, 0.3), every(10, 4.2), "regressed"),
    "a cache that fills": (settling(5, 0.315, 0.21), settling(5, 0.315, 0.21), "inconclusive"),
    "a cache that fills in long rounds": (settling(5, 9, 6), settling(5, 9, 6), "inconclusive"),
    "a cache that no longer fills": (settling(2, 0.3, 0.21), steady(0.3), "regressed"),
    "work that always slows down": (growing(0.2, 0.2), growing(0.2, 0.2), "inconclusive"),
}


@pytest.mark.parametrize(("saving", "comparing", "verdict"), CASES.values(), ids=CASES)
def test_a_save_and_a_comparison(saving, comparing, verdict):
    before = measured(saving, None, SAVE)
    assert compare(before, measured(comparing, before, RULES), RULES).verdict == verdict


@pytest.mark.parametrize(
    ("seconds", "rules", "rounds"),
    [
        pytest.param(steady(), SAVE, 10, id="steady"),
        pytest.param(once(4, 2), SAVE, 19, id="until-a-hiccup-could-have-recurred"),
        pytest.param(every(10, 2), SAVE, 29, id="until-stalls-show-their-period"),
        pytest.param(once(4, 20, 5), SAVE, 10, id="long-rounds"),
        pytest.param(once(4, 2), Rules(purpose="save", may_overrun=False), 15, id="bounded"),
    ],
)
def test_how_long_a_save_takes(seconds, rules, rounds):
    assert len(measured(seconds, None, rules).runs[0].rounds) == rounds


def test_a_failure_names_the_stalls_and_the_baseline_that_was_compared():
    before = measured(once(4, 2.1), None, SAVE)
    text = result_of(before, measured(every(3, 0.63), before, RULES)).failure
    assert "differ by -22%, but the baseline's rate is 476 without its stalls" in text
    assert "stalls    rounds 2, 5, 8, 11, 14, 17 of 19 took 4 times the usual time" in text


def test_a_disturbed_stall_does_not_push_a_longer_checkpoint_out():
    before = measurement(run([1.0, 1.0, 1.0, 4.0] * 3))
    disturbed = Round(rows=100, seconds=4.0, machine=reading(own=1.0, others=0.7))
    rounds = run([1.0, 1.0, 1.0, 6.0] * 3).rounds
    now = measurement(Run(rounds=[rounds[0], disturbed, *rounds[1:]]))
    assert compare(before, now, RULES).verdict == "regressed"


def test_the_checkpoint_of_a_short_fit_is_not_set_aside():
    before, now = (measurement(*[run([1.0, 1.0, last])] * 2, kind=FIT) for last in (2.0, 3.0))
    assert compare(before, now, RULES).verdict != "ok"


def noisy(spread, seed):
    chance = random.Random(seed)
    return [math.exp(chance.gauss(0, spread)) for _ in range(50)]


@pytest.mark.parametrize(("spread", "warns"), [(0.01, False), (0.05, False), (0.25, True)])
def test_a_save_says_which_drop_it_detects(spread, warns):
    caught = {0.6: 0, 1: 0}
    for seed in range(30):
        before = measured(noisy(spread, seed).__getitem__, None, SAVE)
        drop, tolerance = detectable_drop(before, RULES)
        for part in caught:
            seconds = [one / (1 - part * drop) for one in noisy(spread, -seed - 1)]
            now = measured(seconds.__getitem__, before, RULES)
            caught[part] += compare(before, now, RULES).verdict == "regressed"
    assert caught[0.6] < 20 <= caught[1]
    assert ("warning" in (about_a_save(before, drop, tolerance) or "")) == warns


@pytest.mark.parametrize(("seconds", "fate"), [(once(4, 2), "set aside"), (every(4, 2), "kept")])
def test_a_save_says_what_became_of_a_stall(seconds, fate):
    saved = measured(seconds, None, SAVE)
    assert fate in about_a_save(saved, *detectable_drop(saved, RULES))
    assert detectable_drop(saved, RULES)[0] < 0.15


@pytest.mark.parametrize(("worse", "verdict"), [({3}, "inconclusive"), ({3, 7}, "regressed")])
def test_a_metric_is_forgiven_one_outlier(worse, verdict):
    def side(outliers):
        rounds = [run(1.0, 1, m=20.0 if n in outliers else 1.0).rounds[0] for n in range(10)]
        return measurement(Run(rounds=rounds), metrics={"m": Metric(unit="s", better="lower")})

    assert compare(side({}), side(worse), Rules(metrics={"m": Gate()})).verdict == verdict


def test_one_unlucky_run_fails_nothing_and_one_worse_run_excuses_nothing():
    before = measurement(run(1.0))
    assert compare(before, measurement(run(1.0), run(1.6)), RULES).verdict == "inconclusive"
    assert compare(before, measurement(run(1.2), run(1.9)), RULES).verdict == "regressed"


# Mostly near one second, with stalls among them, so that verdicts are close and every rule is met.
SECONDS = st.one_of(st.floats(0.9, 1.1), st.floats(0.9, 1.1), st.floats(0.9, 1.5), st.floats(1, 30))
MACHINES = st.none() | st.builds(
    lambda speed, own, others, waited: reading(speed, own, others).but(waited=waited),
    st.floats(0.8, 1.3),
    st.floats(0.1, 2),
    st.sampled_from([0.0, 0.0, 0.7]),
    st.sampled_from([None, 0.0, 0.5]),
)
ROUNDS = st.builds(Round, rows=st.just(100), seconds=SECONDS, machine=MACHINES)
RUNS = st.lists(st.lists(ROUNDS, min_size=1, max_size=22), min_size=1, max_size=3)
PERIODIC = st.builds(
    lambda period, stall: [run([every(period, stall, 1.0)(n) for n in range(20)]).rounds],
    st.integers(3, 6),
    st.floats(1, 5),
)


def stretched(runs, factor, only=None):
    return measurement(
        *(
            Run(
                rounds=[
                    one.but(seconds=one.seconds * factor * (only or {}).get((number, place), 1))
                    for place, one in enumerate(rounds)
                ]
            )
            for number, rounds in enumerate(runs)
        )
    )


@settings(max_examples=80)
@given(RUNS | PERIODIC, RUNS, st.floats(1.001, 100), st.randoms(use_true_random=False))
def test_making_any_round_slower_never_turns_a_regression_into_a_pass(old, new, slower, chance):
    before = stretched(old, 1)

    def fails(factor, only=None):
        return compare(before, stretched(new, factor, only), RULES).verdict == "regressed"

    # From the edge of a failure, where the least leniency would show.
    passing, failing = 1e-3, 1e4
    if not fails(failing):
        return  # The machine leaves too much in doubt.
    for _ in range(12):
        middle = math.sqrt(passing * failing)
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    places = [(number, place) for number, one in enumerate(new) for place in range(len(one))]
    for count in (1, 1, 2, len(places) // 2):
        assert fails(failing, dict.fromkeys(chance.choices(places, k=count), slower))


def test_a_disturbed_round_that_stalls_changes_no_other_rounds_partner():
    before = measurement(run([1.0]), run([1.0, 0.9375, 1.0, 1.0, 2.0]))
    disturbed = Round(rows=100, seconds=1.0, machine=reading(own=1.0, others=0.7))
    rounds = [[*run([1.0, 1.0]).rounds, disturbed]]
    calm, stalled = (stretched(rounds, 1.2, only) for only in (None, {(0, 2): 4.0}))
    changes = [compare(before, now, RULES).throughput.change for now in (calm, stalled)]
    assert changes[1] == pytest.approx(changes[0])


@given(st.integers(0, 999), st.floats(1.25, 3), st.sets(st.integers(1, 20)), st.floats(1, 100))
def test_nor_does_it_by_changing_when_the_run_stops(seed, factor, rounds, slower):
    before, usual = measured(noisy(0.02, seed).__getitem__, None, SAVE), noisy(0.02, -seed)
    now = measured(lambda n: usual[n] * factor * (slower if n in rounds else 1), before, RULES)
    assert compare(before, now, RULES).verdict == "regressed"
