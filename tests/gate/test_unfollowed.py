"""Work that does not follow the machine as its probes do gets no wrong verdict."""

import pytest
from builders import measurement, reading, result_of, run

from pytest_raytrain.gate import slicing
from pytest_raytrain.model.measurement import Round, Run, Stages
from pytest_raytrain.model.rules import Rules


def behind_a_busy_producer(seconds, speed):
    stages = Stages(preprocess={"Map(decode)": 1.8 * seconds}, consumer={"step": seconds})
    return Run(
        rounds=[Round(rows=100, seconds=seconds, machine=reading(speed), stages=stages)] * 10
    )


def on_an_unread_gpu(seconds, speed):
    return run(seconds, machine=reading(speed).but(gpu_unread=True))


@pytest.mark.parametrize("work", [behind_a_busy_producer, on_an_unread_gpu])
def test_the_cpus_speed_neither_excuses_nor_blames_work_that_may_only_wait(work):
    def verdict(seconds, speed):
        return result_of(measurement(work(1.0, 1.0)), measurement(work(seconds, speed))).verdict

    assert (verdict(1.2, 1.15), verdict(1.0, 0.8)) == ("inconclusive", "inconclusive")
    assert (verdict(1.0, 1.0), verdict(1.2, 1.0)) == ("ok", "regressed")


@pytest.mark.parametrize(("seconds", "verdict"), [(1.0, "ok"), (1.3, "regressed")])
def test_the_same_code_is_not_failed_by_faster_probes_alone(seconds, verdict):
    before = measurement(run(1.0, machine=reading()))
    now = measurement(run(seconds, machine=reading(speed=0.75)))
    assert result_of(before, now, Rules(same_inputs=True)).verdict == verdict


@pytest.mark.parametrize(
    ("seconds", "speed", "verdict"),
    [(1.95, 1.35, "ok"), (2.2, 1.4, "ok"), (0.51, 0.74, "ok"), (1.6, 1.1, "regressed")],
)
def test_the_same_code_may_follow_the_machine_further_than_the_probes(seconds, speed, verdict):
    """A loop in Python took twice as long on a host that slowed the JPEG probe by a third."""
    before = measurement(run(1.0, machine=reading()))
    now = measurement(run(seconds, machine=reading(speed)))
    assert result_of(before, now, Rules(same_inputs=True)).verdict == verdict


@pytest.mark.parametrize(("seconds", "speed"), [(1.3, 1.2), (1.95, 1.35), (1.0, 0.75)])
def test_the_machine_explains_no_change_of_the_rows(seconds, speed):
    before = measurement(run(1.0, machine=reading()))
    now = measurement(run(seconds, rows=99, machine=reading(speed)))
    assert result_of(before, now, Rules(same_inputs=True)).verdict == "changed"


@pytest.mark.parametrize("disturbed_side", [0, 1])
def test_work_that_settles_is_compared_at_the_same_places(disturbed_side):
    def settling(lost):
        machines = [reading(own=1.0, others=1.0)] * lost + [reading()] * 10
        times = [1.4, 1.4, 1.4, 1.4] + [1.0] * 10
        both = zip(times, machines, strict=False)
        return measurement(Run(rounds=[Round(rows=100, seconds=s, machine=m) for s, m in both]))

    sides = [settling(4 if side == disturbed_side else 0) for side in (0, 1)]
    result = result_of(*sides)
    assert (result.change, result.failure) == (pytest.approx(0, abs=0.01), None)


@pytest.mark.parametrize(("first", "later"), [(6.0, 4.0), (4.0, 6.0)], ids=["warms", "slows"])
def test_a_comparison_that_stops_early_meets_the_baselines_first_rounds(first, later):
    before = measurement(run([first] * 5 + [later] * 5))
    assert result_of(before, measurement(run(first, 5))).change == pytest.approx(0)


def test_work_that_sleeps_is_not_sliced_among_busy_neighbours():
    crowded = reading(own=0.3, others=1.7).but(busiest=0.3, waited=0.4)
    rounds = run(1.0, machine=crowded).rounds
    assert not slicing.suits([slicing.PairedRounds(rounds, rounds, sliced=False, run=0)])


def test_under_a_quota_of_half_a_core_work_that_half_waits_is_not_sliced():
    rounds = run(1.0, machine=reading(own=0.25).but(cpus=0.5)).rounds
    assert not slicing.suits([slicing.PairedRounds(rounds, rounds, sliced=False, run=0)])


@pytest.mark.parametrize(("seconds", "verdict"), [(1.3, "ok"), (2.2, "regressed")])
def test_without_a_probe_the_same_code_fails_only_once_it_has_halved(seconds, verdict):
    unprobed = reading().but(probes={})
    before, now = (measurement(run(time, machine=unprobed)) for time in (1.0, seconds))
    assert result_of(before, now).verdict == "regressed"
    assert result_of(before, now, Rules(same_inputs=True)).verdict == verdict


@pytest.mark.parametrize(
    ("seconds", "jpeg", "python", "verdict"),
    [(1.14, 1.19, 0.98, "ok"), (1.12, 1.06, 0.9, "ok"), (1.3, 1.0, 1.0, "regressed")],
)
def test_another_version_of_a_probe_fails_no_more_of_the_same_code(seconds, jpeg, python, verdict):
    """On an install with a newer Pillow, a host slowed the work and only the JPEG probe."""
    before = measurement(run(1.0, machine=reading()))
    for pillow in ("1", "2"):
        now = measurement(run(seconds, machine=reading(jpeg, pillow=pillow, python_speed=python)))
        assert result_of(before, now, Rules(same_inputs=True)).verdict == verdict
