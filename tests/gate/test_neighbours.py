"""What another program on the machine explains, and what it does not."""

import pytest
from builders import measurement, reading, result_of, run

from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.stopping import enough, is_left_to_a_replay
from pytest_raytrain.gate.stored import compared_rounds
from pytest_raytrain.model import readings
from pytest_raytrain.model.measurement import Run
from pytest_raytrain.model.rules import Rules


def machine(own, threads=1, others=0.0, waited=0.0):
    return reading(own=own, others=others).but(busiest=own / threads, waited=waited)


ONE, BOTH, HALF_ASLEEP = machine(1.0), machine(2.0, 2), machine(0.5)
KEPT_ITS_CORE = machine(1.0, others=1.0, waited=0.01)
# As of a subprocess, whose waits ended with it.
WAITS_UNKNOWN = machine(1.0, others=1.0, waited=1.0)
SHARED_ITS_CORE = machine(2 / 3, others=1.0, waited=1 / 3)
SHARED_BOTH = machine(4 / 3, 2, others=2 / 3, waited=2 / 3)

# Before, now, the seconds of a round that took one before, the verdict and the change.
CASES = {
    "one thread, unchanged": (ONE, KEPT_ITS_CORE, 1.0, "ok", 0),
    "one thread, more work": (ONE, KEPT_ITS_CORE, 1.25, "regressed", -0.2),
    "one thread, against format 1": (ONE.but(waited=None), KEPT_ITS_CORE, 1.25, "regressed", -0.2),
    "a subprocess, unchanged": (ONE, WAITS_UNKNOWN, 1.0, "ok", 0),
    "a subprocess, more work": (ONE, WAITS_UNKNOWN, 1.25, "regressed", -0.2),
    "a shared core, unchanged": (ONE, SHARED_ITS_CORE, 1.5, "inconclusive", 0),
    "a shared core, more work": (ONE, SHARED_ITS_CORE, 1.5 * 1.6, "regressed", -0.375),
    "two threads, unchanged": (BOTH, SHARED_BOTH, 1.5, "inconclusive", 0),
    "two threads, more work": (BOTH, SHARED_BOTH, 1.5 * 1.6, "regressed", -0.375),
    "a new sleep": (ONE, machine(0.7, others=1.0), 1 / 0.7, "regressed", -0.3),
    "half asleep, unchanged": (HALF_ASLEEP, machine(0.4, 1, 1.0, 0.2), 1.25, "inconclusive", -0.02),
    "saved beside a neighbour": (KEPT_ITS_CORE, ONE, 1.0, "ok", 0),
}


@pytest.mark.parametrize(("was", "is_", "seconds", "verdict", "change"), CASES.values(), ids=CASES)
def test_a_neighbour_explains_only_our_wait_for_a_core(was, is_, seconds, verdict, change):
    before, now = measurement(run(1.0, machine=was)), measurement(run(seconds, machine=is_))
    found = compare(before, now, Rules()).throughput
    assert (found.verdict, found.change) == (verdict, pytest.approx(change, abs=0.015))


CROWDED = machine(0.7, 2, others=1.3, waited=1.3)


@pytest.mark.parametrize(
    ("was", "is_", "seconds", "verdict"),
    [
        pytest.param(ONE, KEPT_ITS_CORE, 1.4, "ok", id="a-busy-sibling-core"),
        pytest.param(CROWDED, CROWDED, 1.55, "ok", id="two-crowded-runs"),
        pytest.param(ONE, ONE, 1.4, "regressed", id="no-neighbour"),
        pytest.param(ONE, KEPT_ITS_CORE, 1.7, "regressed", id="more-than-a-sibling-costs"),
        pytest.param(CROWDED, CROWDED, 10, "regressed", id="more-than-a-crowd-costs"),
    ],
)
def test_the_same_inputs_do_not_fail_for_what_neighbours_may_cost(was, is_, seconds, verdict):
    sides = measurement(run(1.0, machine=was)), measurement(run(seconds, machine=is_))
    assert result_of(*sides).verdict == "regressed"
    found = result_of(*sides, Rules(same_inputs=True))
    assert (found.verdict, "load can explain" in (found.note or "")) == (verdict, verdict == "ok")


def test_a_round_is_disturbed_only_if_we_waited_and_others_ran():
    def disturbed(machine):
        return readings.is_disturbed(run(1.0, machine=machine).rounds[0])

    assert disturbed(SHARED_ITS_CORE)
    assert not disturbed(KEPT_ITS_CORE)
    assert not disturbed(machine(2.0, 8, waited=6.0))
    assert not disturbed(machine(0.002, others=1.0, waited=0.03))


@pytest.mark.parametrize(
    ("usual", "odd", "seconds", "verdict", "counted"),
    [
        pytest.param(KEPT_ITS_CORE, SHARED_BOTH, 6, "regressed", 15, id="it-wanted-more"),
        pytest.param(KEPT_ITS_CORE, SHARED_ITS_CORE, 2, "ok", 12, id="it-wanted-the-same"),
        pytest.param(ONE, SHARED_BOTH, 2, "ok", 12, id="the-neighbour-is-new"),
        pytest.param(ONE, SHARED_BOTH, 6, "regressed", 15, id="it-explains-too-little"),
    ],
)
def test_a_stall_counts_though_it_alone_competes_with_a_neighbour(
    usual, odd, seconds, verdict, counted
):
    rounds = run(1.0, 4, machine=usual).rounds + run(seconds, 1, machine=odd).rounds
    now = Run(rounds=rounds * 3)
    found = compare(measurement(run(1.0, machine=ONE)), measurement(now), Rules())
    assert (found.verdict, len(compared_rounds(now))) == (verdict, counted)


@pytest.mark.parametrize("seconds", [0.5, 1.0, 2.0, 50.0])
def test_its_time_does_not_decide_whether_a_round_counts(seconds):
    usual = run(1.0, 4, machine=KEPT_ITS_CORE).rounds
    odd = [run(seconds, 1, machine=one).rounds[0] for one in (SHARED_BOTH, SHARED_ITS_CORE)]
    assert readings.counted(Run(rounds=usual + odd)) == usual


@pytest.mark.parametrize(
    ("stalled", "verdict", "rounds"), [({10}, "inconclusive", 25), ({10, 20, 30}, "regressed", 30)]
)
def test_a_disturbed_stall_is_waited_for_like_any_other(stalled, verdict, rounds):
    before, taken = measurement(run(1.0, machine=ONE)), []
    while not taken or not enough(before, measurement(Run(rounds=taken)), Rules(min_rounds=12)):
        stalls = len(taken) + 1 in stalled
        taken += run(20.0 if stalls else 1.0, 1, machine=SHARED_BOTH if stalls else ONE).rounds
    found = compare(before, measurement(Run(rounds=taken)), Rules())
    assert (found.verdict, len(taken)) == (verdict, rounds)


def test_stalls_that_were_disturbed_in_the_baseline_too_fail_nothing():
    rounds = run(1.0, 4, machine=ONE).rounds + run(20.0, 1, machine=SHARED_BOTH).rounds
    same = measurement(Run(rounds=rounds * 3))
    assert compare(same, same, Rules()).verdict == "ok"


@pytest.mark.parametrize(
    ("now", "rules", "is_left"),
    [
        (run(15.0, 5, machine=SHARED_BOTH), Rules(), True),
        (run(15.0, 4, machine=SHARED_BOTH), Rules(), False),
        (run(15.0, 5, machine=SHARED_BOTH), Rules(min_rows_per_s=1), False),
        (run(15.0, 5, machine=BOTH), Rules(), False),
    ],
    ids=["disturbed", "too few rounds", "a floor", "calm"],
)
def test_a_disturbed_job_is_not_repeated_where_a_replay_will_decide(now, rules, is_left):
    before, now = measurement(run(10.0, machine=BOTH)), measurement(now)
    assert is_left_to_a_replay(before, now, rules) is is_left
    assert not (is_left and enough(before, now, rules))
