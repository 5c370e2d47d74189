"""A peak is the highest value, and a leak is told from memory that settles."""

import random
from itertools import pairwise

import pytest
from builders import measurement, reading, result_of, run

from pytest_raytrain import Gate
from pytest_raytrain.measure.metrics import BUILT_IN, with_derived
from pytest_raytrain.model.measurement import (
    MEMORY_GROWTH,
    PEAK_MEMORY,
    PEAK_REFERENCED,
    PEAK_STORE,
    Round,
    Run,
)
from pytest_raytrain.model.memory import keeps_growing
from pytest_raytrain.model.rules import Rules


def holding(*runs):
    """Each run is the megabytes of its warm-up and then of its rounds, which take 2 s."""
    derived = []
    for megabytes in runs:
        warm_up, *rounds = (
            Round(rows=1, seconds=2.0, machine=reading().but(memory=int(size * 1e6)))
            for size in megabytes
        )
        derived.append(with_derived(Run(rounds=rounds, warm_up=warm_up), {}))
    return measurement(*(run for run, _ in derived), metrics=derived[0][1])


def gated(before, now, metric, side_by_side=False, **gate):
    rules = Rules(metrics={metric: Gate(**gate)}, side_by_side=side_by_side)
    return result_of(before, now, rules)


@pytest.mark.parametrize("held", [[322, 522, 722, 922, 1122, 1322], [1322] + [300] * 5])
def test_a_ceiling_holds_for_the_highest_value(held):
    failure = gated(None, holding(held), PEAK_MEMORY, max=1.1e9).failure
    assert failure == "peak_memory_bytes is 1,322,000,000 B, above its max of 1,100,000,000."


@pytest.mark.parametrize("side_by_side", [False, True])
def test_one_rounds_spike_is_a_higher_peak(side_by_side):
    flat, spike = [500] * 11, [500] * 5 + [900] + [500] * 5
    found = gated(holding(flat, flat), holding(spike, spike), PEAK_MEMORY, side_by_side)
    assert "from 500,000,000 to 900,000,000 B: 80% worse (" in found.failure
    assert gated(holding(spike, spike), holding(spike, spike), PEAK_MEMORY).verdict == "ok"


def test_a_longer_run_of_the_same_leak_is_no_regression():
    before, now = (holding(range(500, 500 + 100 * rounds, 100)) for rounds in (6, 16))
    for metric in (PEAK_MEMORY, MEMORY_GROWTH):
        assert gated(before, now, metric).failure is None


@pytest.mark.parametrize("side_by_side", [False, True])
def test_the_same_leak_at_a_higher_rate_is_no_regression(side_by_side):
    before, now = (holding(*[range(300, 300 + 11 * step, step)] * 2) for step in (20, 23))
    assert gated(before, now, MEMORY_GROWTH, side_by_side).failure is None


def test_noisy_memory_fails_neither_gate_and_is_seldom_called_a_leak():
    chance = random.Random(0)
    runs = [holding([500 * chance.lognormvariate(0, 0.1) for _ in range(11)]) for _ in range(201)]
    for metric in (PEAK_MEMORY, MEMORY_GROWTH):
        assert sum(bool(gated(a, b, metric).failure) for a, b in pairwise(runs)) <= 2
    assert sum(bool(result_of(None, now).advice) for now in runs) <= 2


def test_a_leak_has_its_slope_is_said_and_fails_its_gate():
    leak = holding(range(300, 410, 10))
    result = gated(holding([300] * 11), leak, MEMORY_GROWTH)
    assert result.metrics[MEMORY_GROWTH].value == pytest.approx(5e6)
    assert result.advice.startswith("its memory keeps growing, by 5 MB a second")
    assert result.verdict == "regressed"


def test_the_creep_of_a_clusters_workers_is_not_called_a_leak():
    held = [2100, 2139, 2187, 2197, 2197, 2208, 2208, 2220, 2237, 2215, 2246]
    assert keeps_growing(holding(held).runs[0])
    assert result_of(None, holding(held)).advice is None


@pytest.mark.parametrize("spike", [1, 9])
def test_a_spike_does_not_move_the_slope_of_a_leak(spike):
    held = [8000 if number == spike else 300 + 10 * number for number in range(12)]
    assert result_of(None, holding(held)).metrics[MEMORY_GROWTH].value == pytest.approx(5e6)


@pytest.mark.parametrize(
    "held",
    [
        [300] * 5 + [700] * 6,
        [300, 500, 600, 650, 675, 687, 693, 696, 698, 699, 700],
        [300 + size / 10 for size in range(11)],
    ],
    ids=["a worker starts", "a cache fills", "a creep"],
)
def test_memory_that_settles_is_no_leak(held):
    result = gated(holding([300] * 11), holding(held), MEMORY_GROWTH)
    assert (result.advice, result.verdict) == (None, "ok")


@pytest.mark.parametrize(("referenced", "verdict"), [(2e7, "ok"), (6e7, "regressed")])
def test_a_baseline_of_referenced_bytes_alone_is_compared_with_those(referenced, verdict):
    before = measurement(run(1.0, **{PEAK_STORE: 2e7}), metrics={PEAK_STORE: BUILT_IN[PEAK_STORE]})
    samples = {PEAK_STORE: 9e7, PEAK_REFERENCED: referenced}
    now = measurement(run(1.0, **samples), metrics={name: BUILT_IN[name] for name in samples})
    assert gated(before, now, PEAK_STORE).verdict == verdict
