"""Passing and failing, and results that can be judged again without their run."""

import pytest
from builders import flat, measurement, new_result, reading, result_of, run

from pytest_raytrain import Gate
from pytest_raytrain.model.measurement import CALL, FIT, Machine, Metric
from pytest_raytrain.model.result import flattened
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import run as summary
from pytest_raytrain.results import result_file
from pytest_raytrain.results.baselines import Baselines

BEFORE = measurement(run(1.0))
SLOWER, FASTER, UNCLEAR = (measurement(run(seconds)) for seconds in (1.3, 0.7, 1.105))
OTHER_WORK = measurement(run(1.0, rows=50))
LOUD = reading(own=1.0, others=1.0)
LOSS = {"loss": Metric(unit="nats", better="lower")}
BLANK = new_result(machine=Machine(name="box"), setting={"cluster": "cpu"})


@pytest.mark.parametrize(
    ("before", "now", "rules", "reason"),
    [
        pytest.param(BEFORE, BEFORE, {}, None, id="same"),
        pytest.param(BEFORE, FASTER, {}, None, id="faster"),
        pytest.param(BEFORE, UNCLEAR, {}, None, id="unclear"),
        pytest.param(None, BEFORE, {}, None, id="new"),
        pytest.param(BEFORE, SLOWER, {}, "Throughput fell 23% (", id="slower"),
        pytest.param(BEFORE, SLOWER, {"fail_on": ()}, "Throughput fell", id="slower-regardless"),
        pytest.param(
            BEFORE, SLOWER, {"side_by_side": True}, "Raytrain-Accept", id="slower-than-a-ref"
        ),
        pytest.param(
            measurement(run(1.0, machine=reading())),
            measurement(run(2.5, machine=reading(2.0))),
            {},
            "fell 60% as measured, and half is never put down to the machine",
            id="halved",
        ),
        pytest.param(BEFORE, OTHER_WORK, {}, "rows a round: 100 → 50", id="changed"),
        pytest.param(BEFORE, OTHER_WORK, {"fail_on": ()}, None, id="changed-allowed"),
        pytest.param(
            BEFORE,
            measurement(run(5.0, rows=99)),
            {"fail_on": ("new",)},
            "100 → 99\nThroughput fell 80%",
            id="changed-allowed-but-slower",
        ),
        pytest.param(None, BEFORE, {"fail_on": ("new",)}, "Nothing to compare", id="new-refused"),
        pytest.param(BEFORE, UNCLEAR, {"fail_on": ("inconclusive",)}, "not accept", id="strict"),
        pytest.param(None, BEFORE, {"min_rows_per_s": 101}, "floor of 101", id="floor"),
        pytest.param(BEFORE, SLOWER, {"purpose": "save"}, None, id="save"),
        pytest.param(None, SLOWER, {"purpose": "save", "fail_on": ("new",)}, None, id="first-save"),
        pytest.param(BEFORE, BEFORE, {"purpose": "extend"}, None, id="extend"),
        pytest.param(BEFORE, FASTER, {"purpose": "extend"}, "not added", id="extend-faster"),
        pytest.param(
            BEFORE,
            measurement(run(1.0, machine=LOUD)),
            {"purpose": "save"},
            "disturbed nearly every round",
            id="save-disturbed",
        ),
        pytest.param(
            BEFORE.but(kind=CALL), BEFORE.but(kind=FIT), {}, "a call → a fit", id="another-kind"
        ),
        pytest.param(BEFORE, BEFORE.but(kind=FIT), {}, None, id="kind-unknown"),
    ],
)
def test_what_passes(before, now, rules, reason):
    failure = result_of(before, now, Rules(**rules)).failure
    assert (reason in failure) if reason else failure is None


@pytest.mark.parametrize(("fail_on", "said"), [(("new",), True), (("changed",), False)])
def test_changed_work_that_passes_says_why(fail_on, said):
    assert ("let through" in result_of(BEFORE, OTHER_WORK, Rules(fail_on=fail_on)).note) == said


@pytest.mark.parametrize(
    ("gate", "better", "refused"),
    [
        (Gate(tolerance=25), "higher", True),
        (Gate(tolerance=1, max=5), "higher", True),
        (Gate(tolerance=25, min=0.5), "higher", False),
        (Gate(tolerance=25), "lower", False),
    ],
    ids=str,
)
def test_a_gate_that_can_never_fail_is_refused(gate, better, refused):
    now = measurement(run(1.0, m=1.0), metrics={"m": Metric(unit="", better=better)})
    failure = result_of(None, now, Rules(metrics={"m": gate}, purpose="save")).failure
    assert ("can never fail" in failure) if refused else failure is None


def test_a_gated_metric_that_the_baseline_lacks_leaves_the_rest_compared():
    now = measurement(run(1.0, loss=1.0), metrics=LOSS)
    result = result_of(BEFORE, now, Rules(metrics={"loss": Gate()}))
    assert (result.verdict, result.note, result.change) == ("new", "no baseline for loss", 0)
    assert summary.warnings([result], complete=True) == []


def test_a_disturbed_fit_is_kept_and_not_counted():
    now = measurement(run(3.0, 4, machine=LOUD), run(1.0, 5, machine=reading()), kind=FIT)
    result = result_of(now, now)
    assert (result.rounds, result.disturbed_rounds, result.rows_per_s) == (5, 4, 100)
    assert (result.baseline.runs, result.baseline.rows_per_s, result.change) == (1, 100, 0)


@pytest.mark.parametrize(
    ("was", "is_", "shown"),
    [
        ("1a2b3c4", "1a2b3c4d5", False),
        ("1a2b3c4d5", "1a2b3c4d5" + "0" * 31, False),
        (None, "1" * 40, False),
        ("1a2b3c4", "5" * 40, True),
    ],
)
def test_one_commit_is_never_shown_as_two(was, is_, shown):
    before, now = measurement(run(1.0).but(commit=was)), measurement(run(2.0).but(commit=is_))
    assert result_of(before, now, Rules()).cause.endswith("commit 1a2b3c4 → 5555555") == shown
    assert ("commit" in result_of(before, now, Rules()).cause) == shown


def test_a_stored_result_can_be_judged_again_and_made_a_baseline(tmp_path):
    before, now = (measurement(run(s, loss=s), metrics=LOSS, kind=CALL) for s in (1.0, 1.3))
    rules = Rules(tolerance=0.15, metrics={"loss": Gate(tolerance=0.2, max=2)}, fail_on=("new",))
    first = result_of(before, now, rules, blank=BLANK)
    stored = flat(result_file.validated(flattened(first), tmp_path))
    assert first.failure
    assert (
        result_of(stored.baseline.measurement, stored.measurement, stored.rules, blank=BLANK)
        == first
    )
    Baselines(tmp_path).save(stored.key, stored.measurement)
    assert Baselines(tmp_path).load(BLANK.key) == now
