"""The verdicts, on measurements whose truth is known."""

import math
import random

import pytest
from builders import measurement, reading, run
from hypothesis import given
from hypothesis import strategies as st

from pytest_raytrain import Gate
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.stopping import enough
from pytest_raytrain.model import readings
from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Metric, Run
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report.verdict import difference_text

RULES = Rules()


def judge(before, now, rules=RULES):
    return compare(measurement(before), measurement(now), rules)


def slower(factor):
    """The probe time at which CPU-bound work takes `factor` times as long."""
    return factor ** (1 / 1.35)


def test_throughput_is_total_rows_over_total_time():
    assert rate(run([10.0, 1.0], rows=10).rounds) == pytest.approx(1.818, abs=1e-3)


@pytest.mark.parametrize(
    ("speed", "verdict"),
    [(1, "ok"), (0.97, "ok"), (0.905, "inconclusive"), (0.85, "regressed"), (1.3, "improved")],
)
def test_verdicts(speed, verdict):
    found = judge(run(1.0), run(1 / speed)).throughput
    assert (found.verdict, found.change) == (verdict, pytest.approx(speed - 1))


def test_a_stall_in_one_round_counts_in_full():
    assert judge(run(1.0), run([1.0] * 9 + [6.0])).throughput.change == pytest.approx(-1 / 3)


def test_without_a_baseline_a_test_is_new():
    assert compare(None, measurement(run(1.0)), RULES).verdict == "new"


@pytest.mark.parametrize(
    ("now", "difference"),
    [
        (measurement(run(0.5, rows=50)), "rows a round: 100 → 50"),
        (measurement(run(1.0, rows=99)), "rows a round: 100 → 99"),
        (measurement(run(1.0), work={"crop": 128}), "crop: None → 128"),
        (measurement(run(1.0), unit="tokens"), "unit: rows → tokens"),
    ],
)
def test_other_work_is_changed(now, difference):
    found = compare(measurement(run(1.0)), now, RULES)
    assert (found.verdict, list(map(difference_text, found.differences))) == (
        "changed",
        [difference],
    )


@pytest.mark.parametrize(
    ("rows", "seconds", "verdict"),
    [(999, 5.0, "regressed"), (1010, 1.3, "regressed"), (999, 1.0, "changed"), (700, 5, "changed")],
)
def test_the_rate_is_still_judged_where_only_the_rows_moved_slightly(rows, seconds, verdict):
    assert judge(run(1.0, rows=1000), run(float(seconds), rows=rows)).verdict == verdict


def test_counts_that_vary_by_themselves_are_not_changed():
    before = Run(rounds=[run(1.0, rows=rows).rounds[0] for rows in (990, 1010, 1000)])
    assert judge(before, run(1.0, rows=1012)).verdict == "ok"
    assert judge(before, run(0.5, rows=500)).verdict == "changed"


def test_a_slower_machine_is_taken_out_of_cpu_bound_work():
    found = judge(run(1.0, machine=reading()), run(1.13, machine=reading(slower(1.13))))
    assert found.throughput.change == pytest.approx(0, abs=1e-9)
    assert found.verdict != "regressed"


def test_a_slower_machine_does_not_excuse_work_that_sleeps():
    before, now = reading(own=0.02), reading(1.25, own=0.02)
    assert judge(run(1.0, machine=before), run(1.25, machine=now)).verdict == "regressed"


def test_code_that_starts_to_burn_cpu_earns_no_credit():
    before, now = reading(own=0.02), reading(1.25, own=2.0)
    assert judge(run(1.0, machine=before), run(1.25, machine=now)).verdict == "regressed"


def test_a_faster_machine_does_not_hide_a_regression():
    now = run(1.0, machine=reading(slower(0.8)))
    assert judge(run(1.0, machine=reading()), now).verdict == "regressed"


@pytest.mark.parametrize(("step_s", "verdict"), [(0.49, "ok"), (0.2, "regressed")])
def test_a_faster_machine_cannot_speed_up_a_sleeping_step(step_s, verdict):
    def side(speed):
        rounds = [one.but(batches=2) for one in run(1.0, machine=reading(slower(speed))).rounds]
        return measurement(Run(rounds=rounds), work={"step_s": step_s})

    assert compare(side(1.0), side(0.8), Rules()).verdict == verdict


def test_without_probes_cpu_bound_work_gets_the_benefit_of_the_doubt():
    blind = reading().model_copy(update={"probes": {}})
    assert judge(run(1.0, machine=blind), run(1.18, machine=blind)).verdict == "inconclusive"
    assert judge(run(1.0, machine=reading()), run(1.18, machine=reading())).verdict == "regressed"


@pytest.mark.parametrize(("unit", "verdict"), [("ms", "inconclusive"), ("B", "regressed")])
def test_a_users_own_timing_may_follow_the_machine(unit, verdict):
    metrics = {"m": Metric(unit=unit, better="lower")}
    sides = [measurement(run(1.0, machine=reading(), m=v), metrics=metrics) for v in (1.0, 1.18)]
    assert compare(*sides, Rules(metrics={"m": Gate()})).verdict == verdict


def test_a_machine_whose_speed_swings_widens_the_interval():
    def side(seconds, speeds):
        return Run(
            rounds=[run(seconds * one, 1, machine=reading(slower(one))).rounds[0] for one in speeds]
        )

    steady, swinging = [1.0] * 10, [0.8, 1.25] * 5
    assert judge(side(1.0, steady), side(1.15, steady)).verdict == "regressed"
    assert judge(side(1.0, swinging), side(1.15, swinging)).verdict == "inconclusive"
    assert judge(side(1.0, swinging), side(1.4, swinging)).verdict == "regressed"


@pytest.mark.parametrize("usual", [0.58, 1.7])
@pytest.mark.parametrize(("work", "verdict"), [(1.0, "inconclusive"), (1.6, "regressed")])
def test_a_machine_that_swings_between_rounds_may_do_so_between_runs(usual, work, verdict):
    def side(work, usual):
        speeds = [usual * one for one in [0.8, 1.25] * 5]
        return Run(rounds=[run(work * s, 1, machine=reading(slower(s))).rounds[0] for s in speeds])

    assert judge(side(1.0, 1.0), side(work, usual)).verdict == verdict


def test_a_slower_pillow_does_not_excuse_itself():
    now = run(1.3, machine=reading(1.3, pillow="2", python_speed=1.0))
    found = judge(run(1.0, machine=reading()), now)
    assert (found.verdict, found.machine_slowdown) == ("regressed", pytest.approx(0))


@pytest.mark.parametrize("factor", [1.25, 1.4, 1.9])
def test_a_regression_that_slows_the_probes_just_as_much_is_never_ok(factor):
    now = run(factor, machine=reading(slower(factor)))
    assert judge(run(1.0, machine=reading()), now).verdict in ("inconclusive", "regressed")


@given(st.floats(0.2, 50), st.lists(st.floats(2, 200), min_size=1, max_size=15))
def test_half_the_throughput_on_undisturbed_rounds_is_always_regressed(speed, seconds):
    now = run([second * 1.0001 for second in seconds], machine=reading(speed))
    assert judge(run(1.0, machine=reading()), now).verdict == "regressed"


def test_a_round_is_disturbed_by_outside_evidence_and_never_by_its_duration():
    def disturbed(seconds, **machine):
        return readings.is_disturbed(run(seconds, machine=reading(**machine)).rounds[0])

    assert disturbed(1.0, own=1.4, others=0.6)
    assert disturbed(1.0, own=1.4, steal=0.6)
    assert not disturbed(100.0)
    assert not disturbed(1.0, own=0.01, others=0.6)


def test_disturbed_rounds_are_repeated_and_not_counted():
    calm, loud = run(4.0, 5, machine=reading()), run(9.0, 4, machine=reading(own=1.0, others=1.0))
    before = measurement(run(4.0, machine=reading()))
    assert not enough(before, measurement(Run(rounds=loud.rounds + calm.rounds[:4])), RULES)
    now = measurement(Run(rounds=loud.rounds + calm.rounds))
    assert enough(before, now, RULES)
    assert compare(before, now, RULES).throughput.change == pytest.approx(0)


def test_a_neighbour_that_never_leaves_ends_inconclusive():
    before = measurement(run(1.0, machine=reading()))
    now = measurement(run(2.2, 15, machine=reading(own=1.0, others=1.0)))
    assert enough(before, now, RULES)
    assert compare(before, now, RULES).verdict == "inconclusive"


def rounds_taken(before, seconds, saving=False):
    return next(
        count
        for count in range(1, 100)
        if enough(
            before, measurement(run(seconds[:count])), Rules(purpose="save") if saving else RULES
        )
    )


def test_when_a_run_stops():
    before = measurement(run(1.0))
    assert rounds_taken(before, [3.0] * 20, saving=True) == 10
    assert rounds_taken(None, [1.0] * 20) == 5
    assert rounds_taken(before, [1.0] * 20) == rounds_taken(before, [2.0] * 20) == 10
    assert rounds_taken(measurement(run(4.0)), [4.0] * 20) == 5
    assert 8 < rounds_taken(before, [0.9, 1.25] * 10) <= 15
    # On the line itself, steady rounds show at once that more of them cannot help.
    assert rounds_taken(before, [1.095] * 20) < 15


@pytest.mark.parametrize(("round_s", "stops_after"), [(0.2, 24), (1.0, 5)])
def test_short_rounds_of_the_same_inputs_go_on_until_a_late_stall_shows(round_s, stops_after):
    before, seconds = measurement(run(round_s)), [round_s] * 8 + [4.0] + [round_s] * 30
    stops = [
        enough(before, measurement(run(seconds[:count])), Rules(same_inputs=True))
        for count in range(1, len(seconds))
    ]
    assert stops.index(True) + 1 == stops_after


def test_a_drop_barely_beyond_the_tolerance_must_outlast_more_rounds():
    before, unlucky = measurement(run(4.0)), [4.24, 4.72, 4.48, 4.32, 4.64]
    assert compare(before, measurement(run(unlucky)), RULES).verdict == "regressed"
    for rest, fails in ((4.0, False), (4.52, True)):
        seconds = unlucky + [rest] * 10
        taken = seconds[: rounds_taken(before, seconds)]
        assert len(taken) > 5
        assert (compare(before, measurement(run(taken)), RULES).verdict == "regressed") == fails


def test_runs_that_disagree_widen_the_interval_and_runs_that_agree_narrow_it():
    def width(*seconds):
        found = compare(measurement(*map(run, seconds)), measurement(run(1.0)), RULES)
        return found.throughput.interval[1] - found.throughput.interval[0]

    assert width(1.0, 1.0, 1.0) < width(1.0) < width(0.85, 1.0, 1.15)


def test_runs_that_vary_far_more_than_the_floor_are_believed():
    before = measurement(run(0.9), run(1.0), run(1.1))
    assert compare(before, measurement(run(1.18)), RULES).verdict == "inconclusive"


@pytest.mark.parametrize(("accuracy", "verdict"), [(0.9, "ok"), (0.7, "regressed")])
def test_one_sample_a_run_is_enough_to_gate(accuracy, verdict):
    metrics = {"m": Metric(unit="", better="higher")}
    sides = [
        measurement(Run(rounds=run(1.0).rounds, samples={"m": [value]}), metrics=metrics)
        for value in (0.9, accuracy)
    ]
    assert compare(*sides, Rules(metrics={"m": Gate()})).verdict == verdict


def test_one_calm_round_does_not_stand_for_many_disturbed_ones():
    loud = run(2.0, 15, machine=reading(own=1.0, others=1.0)).rounds
    assert len(readings.counted(Run(rounds=[*loud, *run(1.0, 1).rounds]))) == 16
    assert len(readings.counted(Run(rounds=[*loud, *run(1.0, 3).rounds]))) == 3


def test_one_round_without_probes_does_not_blind_the_rest():
    blind = run(1.0, 1, machine=reading().model_copy(update={"probes": {}})).rounds
    before = Run(rounds=blind + run(1.0, machine=reading()).rounds)
    assert judge(before, run(1.18, machine=reading())).verdict == "regressed"


def test_repeated_looks_do_not_raise_false_alarms():
    chance = random.Random(0)

    def noisy(count):
        return [math.exp(chance.gauss(0, 0.08)) for _ in range(count)]

    alarms = 0
    for _ in range(400):
        before, seconds = measurement(run(noisy(10))), noisy(15)
        now = measurement(run(seconds[: rounds_taken(before, seconds)]))
        alarms += compare(before, now, RULES).verdict == "regressed"
    assert alarms <= 4


@pytest.mark.parametrize(
    ("better", "before", "now", "verdict", "change"),
    [
        ("lower", 1.0, 1.5, "regressed", -0.5),
        ("lower", 1.0, 1.1, "ok", -0.1),
        ("lower", 1.0, 0.5, "improved", 0.5),
        ("higher", 1.0, 0.5, "regressed", -0.5),
        ("higher", 1.0, 0.0, "regressed", -1),
        ("higher", -2.0, -3.0, "regressed", -0.5),
        ("lower", 0.0, 0.0, "ok", None),
        ("lower", 0.0, 3.0, "regressed", None),
    ],
)
def test_a_metric_is_gated_in_its_own_direction(better, before, now, verdict, change):
    metrics = {"m": Metric(unit="s", better=better)}
    sides = [measurement(run(1.0, m=value), metrics=metrics) for value in (before, now)]
    found = compare(*sides, Rules(metrics={"m": Gate(tolerance=0.2)}))
    assert (found.verdict, found.metrics["m"].change) == (verdict, pytest.approx(change))


TIMES = st.lists(st.floats(1e-6, 1e4), min_size=1, max_size=15)


@given(TIMES, TIMES, st.floats(0.01, 100))
def test_the_interval_holds_the_change_and_the_unit_of_time_does_not_matter(before, now, unit):
    found = judge(run(before), run(now)).throughput
    scaled = judge(run([t * unit for t in before]), run([t * unit for t in now])).throughput
    assert found.interval[0] <= found.change <= found.interval[1]
    assert all(map(math.isfinite, found.interval))
    assert scaled.change == pytest.approx(found.change, rel=1e-9, abs=1e-9)


@given(TIMES)
def test_a_run_never_regresses_against_itself(seconds):
    assert judge(run(seconds), run(seconds)).verdict in ("ok", "inconclusive")


@given(TIMES, TIMES, st.floats(1.01, 10))
def test_slowing_a_regression_further_keeps_it_one(before, now, factor):
    if judge(run(before), run(now)).verdict == "regressed":
        assert judge(run(before), run([t * factor for t in now])).verdict == "regressed"


@pytest.mark.parametrize("name", ["warm_up_s", "first_batch_s"])
@pytest.mark.parametrize(
    ("own", "seconds", "fails"), [(2, 1.25, False), (2, 2, True), (0, 1.25, True)]
)
def test_a_start_that_computes_may_vary_though_the_rounds_sleep(name, own, seconds, fails):
    def started(seconds):
        (warm_up,) = run(seconds, 1, machine=reading(own=own)).rounds
        only = run(1.0, machine=reading(own=0)).but(warm_up=warm_up, samples={name: [seconds]})
        return measurement(only, metrics={name: Metric(unit="s", better="lower")})

    found = compare(started(1.0), started(seconds), Rules(metrics={name: Gate()}))
    assert (found.verdict == "regressed") == fails
