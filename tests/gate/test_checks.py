"""The output that a test checks, and the deaths that Ray hides, from values to a failure."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from builders import measurement, result_of, run

from pytest_raytrain import Gate, RaytrainError
from pytest_raytrain.gate.judge import judge
from pytest_raytrain.gate.second_opinion import is_wanted
from pytest_raytrain.measure.metrics import BUILT_IN
from pytest_raytrain.model.checks import new_check
from pytest_raytrain.model.figures import joined
from pytest_raytrain.model.measurement import DEATHS, JOB, UNDER_FAULTS, Key, Machine, Stages
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report.verdict import about_a_save, advice
from pytest_raytrain.results.baselines import Baselines

KEY = Key(test="t", machine=Machine(name="m"))


def checked(value, seconds=1.0, rtol=1e-6, name="sum"):
    return measurement(run(seconds), checks={name: new_check(name, value, rtol)})


@pytest.mark.parametrize(
    ("before", "now", "rtol", "same"),
    [
        (1.0, 1.0000001, 1e-6, True),
        (1.0, 1.00001, 1e-6, False),
        (10**7, 10**7 + 1, 1e-6, False),
        (10**7, 10**7 + 1, 0.01, True),
        (10**400, 2 * 10**400, 0.01, False),
        (0.0, 0, 0, True),
        (np.float32([0.5, 2]), pa.array([0.5, 2.0]), 0, True),
        ([1e9, 0.5], [1e9, 0.6], 1e-6, False),
        ([1, 2], [1, 2, 3], 1e-6, False),
        ({"a": 1.0}, {"a": 1.001}, 0.01, True),
        ({"a": 1}, {"b": 1}, 0.01, False),
        (1.0, float("nan"), 0.5, False),
        (float("nan"), np.nan, 0, True),
        (b"\x00\xff", "00ff", 0, True),
        ("1", 1, 0, False),
    ],
)
def test_a_stored_value_is_compared_number_by_number(tmp_path, before, now, rtol, same):
    Baselines(tmp_path).save(KEY, checked(before))
    found = result_of(Baselines(tmp_path).load(KEY), checked(now, rtol=rtol))
    assert (found.verdict, found.outcome) == (("ok", "passed") if same else ("changed", "failed"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sum", np.arange(10_000) / 7, 0), "too long to keep"),
        (("sum", object(), 0), "not a object"),
        (("sum", 1, 5), "rtol is a fraction"),
        ((0.5, "sum", 0), "takes a name first"),
    ],
)
def test_a_check_that_cannot_be_kept_is_refused(arguments, message):
    with pytest.raises(RaytrainError, match=message):
        new_check(*arguments)


@pytest.mark.parametrize("rules", [Rules(), Rules(side_by_side=True), Rules(same_inputs=True)])
def test_a_gain_with_another_output_fails_and_shows_both(rules):
    found = result_of(checked([0.25, 3]), joined([checked([0, 0], seconds=0.5)]), rules)
    assert (found.verdict, found.change) == ("changed", None)
    assert found.failure.startswith("The output differs from the baseline's")
    assert "sum: [0.25, 3] → [0, 0]" in found.failure


def test_a_save_over_another_output_says_so_and_an_extension_is_refused():
    before, now = checked(1), checked(2)
    assert "not the old baseline's (sum: 1 → 2)" in about_a_save(now, 0.1, 0.1, before)
    assert result_of(before, now, Rules(purpose="extend")).outcome == "failed"


def test_a_check_that_the_baseline_lacks_is_named_and_joins_it_in_an_extension(tmp_path):
    before, now = checked(1), checked(2, name="mean")
    assert result_of(before, now).note == "no baseline for the check mean"
    Baselines(tmp_path).save(KEY, before)
    assert Baselines(tmp_path).save(KEY, now, extend=True).checks.keys() == {"sum", "mean"}


def dying(seconds=1.0, **counts):
    samples = {name: [counts.get(name, 0)] for name in DEATHS}
    metrics = {name: BUILT_IN[name] for name in DEATHS}
    return measurement(run(seconds).but(samples=samples), metrics=metrics)


@pytest.mark.parametrize("name", DEATHS)
def test_a_death_fails_where_the_baseline_had_none_even_at_full_speed(name):
    found = result_of(dying(), joined([dying(**{name: 2}), dying()]), Rules(same_inputs=True))
    assert (found.verdict, found.metrics[name].value) == ("regressed", 2)
    judgement = judge(dying(), dying(**{name: 2}), Rules())
    assert not is_wanted(judgement, Rules(), "auto", had_rounds=True)
    assert f'metrics={{"{name}": Gate(max=2)}}' in found.failure


def test_deaths_come_first_in_the_cause_of_a_drop():
    cause = result_of(dying(memory_kills=1), dying(2.0, memory_kills=5)).cause
    assert cause == "Ray killed 5 workers for lack of memory"


@pytest.mark.parametrize("before", [None, measurement(run(1.0)), dying(worker_crashes=1)])
def test_a_death_is_only_mentioned_unless_the_baseline_is_known_to_have_had_none(before):
    found = result_of(before, dying(worker_crashes=3))
    assert (found.outcome, found.advice) == ("passed", "3 workers crashed (worker_crashes)")


def test_deaths_that_were_asked_for_or_allowed_pass():
    rules, now = Rules(metrics={"actor_restarts": Gate(max=2)}), dying(actor_restarts=2)
    assert result_of(dying(), now, rules).outcome == "passed"
    stricter = replace(rules, metrics={"actor_restarts": Gate(max=1)})
    assert "actor_restarts is 2, above its max of 1" in result_of(dying(), now, stricter).failure
    under_faults = (side.but(kind=UNDER_FAULTS) for side in (dying(), now))
    assert result_of(*under_faults).outcome == "passed"


@pytest.mark.parametrize(("starting_s", "points"), [(0.73, True), (0.3, False)])
def test_a_job_that_is_mostly_its_start_points_to_the_steady_state(starting_s, points):
    stages = Stages(start_up={"starting workers": starting_s})
    rounds = [round_.but(stages=stages) for round_ in run(1.0).rounds]
    said = advice(measurement(run(1.0).but(rounds=rounds), kind=JOB)) or ""
    assert ("steady=True" in said) == points
