"""When a baseline's code is replayed, and what that decides."""

import pytest
from builders import judged_of, measurement, new_result, reading, result_of, run

from pytest_raytrain import Gate, RaytrainError
from pytest_raytrain.gate.second_opinion import is_wanted
from pytest_raytrain.judging.replayed import after_replay, without_replay
from pytest_raytrain.judging.reuse import why_no_baseline
from pytest_raytrain.model.measurement import Key, Machine, Metric
from pytest_raytrain.model.result import Against
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.results.baselines import Baselines, StoredBaseline

METRICS = {"wait_s": Metric(unit="s", better="lower")}
SAVED = run(1.0).but(distributions="same", versions={"ray": "1"})
AGAINST = Against(name="commit abc", commit="abc", uncompared_dependencies=[])
BASELINE = StoredBaseline(
    path=None,
    key=Key(test="t", machine=Machine(name="laptop")),
    measurement=measurement(SAVED),
    is_own=False,
)


def unsure(seconds, spread):
    """Rounds that vary so much."""
    return run([seconds * (1 + spread * sign) for sign in (-1, 1) * 3])


def is_replayed(saved, now, rules, mode):
    return is_wanted(judged_of(saved, now, rules).judgement, rules, mode, had_rounds=bool(saved))


def decided(saved, now, old, new, **rules):
    def paired(side):
        rounds = [round_.but(pair=number) for number, round_ in enumerate(side.rounds)]
        return measurement(side.but(rounds=rounds), metrics=METRICS)

    sides = [side and measurement(side, metrics=METRICS) for side in (saved, now)]
    in_pairs = Rules(side_by_side=True, replayed=True, **rules)
    replayed = judged_of(paired(old), paired(new), in_pairs, new_result(against=AGAINST))
    return after_replay(judged_of(*sides, Rules(**rules)), replayed, BASELINE)


@pytest.mark.parametrize(
    ("saved", "now", "rules", "modes"),
    [
        (SAVED, run(1.0), {}, ["always"]),
        (SAVED, run(0.5), {}, ["auto", "always"]),
        (SAVED, run(1.5), {}, ["auto", "always"]),
        (SAVED, unsure(1.05, 0.2), {}, ["auto", "always"]),
        (None, run(1.0), {}, ["auto", "always"]),
        (SAVED, run(1.5, rows=7), {}, []),
        (SAVED, run(1.5), {"min_rows_per_s": 1e9}, []),
    ],
    ids=["ok", "improved", "regressed", "inconclusive", "another-class", "changed", "floor"],
)
def test_when_it_replays(saved, now, rules, modes):
    sides = saved and measurement(saved), measurement(now)
    assert [
        mode for mode in ("auto", "always") if is_replayed(*sides, Rules(**rules), mode)
    ] == modes


def slow_day(factor):
    """The probes show that the machine is slower."""
    return run(factor, machine=reading(factor ** (1 / 1.35)))


PROBED = SAVED.but(rounds=slow_day(1.0).rounds)
CROWD = reading(own=0.7, others=1.3)
CROWDED = SAVED.but(rounds=run(1.0, machine=CROWD).rounds)
# The stored rounds, today's, the replay's old and new side, the verdict, and what is said.
CASES = {
    "bad luck": (SAVED, run(1.5), run(1.0), run(1.0), "ok", "stored rounds gave regressed at -33%"),
    "a drop": (SAVED, run(1.5), run(1.0), run(1.3), "regressed", "run here side by side"),
    "a halved machine": (PROBED, slow_day(2.2), slow_day(2.2), slow_day(2.2), "ok", "stored"),
    "a shared cause": (SAVED, run(2.0), run(2.0), run(2.0), "regressed", "its stored rate (-50%"),
    "a crowd": (CROWDED, *[run(1.5, machine=CROWD)] * 3, "ok", "stored rounds gave regressed"),
    "a drop besides": (SAVED, run(5.0), run(1.3), run(5.0), "regressed", "run here side by side"),
    "a broken old side": (SAVED, run(2.0), run(2.8), run(2.0), "regressed", "does not count"),
    "a backlog": (SAVED, run(1.5), run(0.7), run(0.7), "regressed", "its stored rate (+43%"),
    "other data": (SAVED, run(1.0), run(1.0, rows=7), run(1.0), "ok", "rows a round: 100 → 7"),
    "a gain": (SAVED, run(0.5), run(1.0), run(0.5), "improved", "stored rounds gave improved"),
    "a false gain": (SAVED, run(0.5), run(1.0), run(1.3), "regressed", "--raytrain-save"),
    "unsure, but not that": (SAVED, run(2.0), run(1.0), unsure(1.0, 0.2), "inconclusive", "gave"),
    "too unsure": (SAVED, run(1.2), run(1.0), unsure(1.05, 0.3), "regressed", "not rule out"),
    "other work": (SAVED, run(1.0), run(1.0), run(1.0, rows=7), "changed", "The work differs"),
    "an upgrade": (None, run(3.0), run(3.0), run(3.0), "ok", "an upgrade was not compared"),
}


@pytest.mark.parametrize(
    ("saved", "now", "old", "new", "verdict", "text"), CASES.values(), ids=CASES
)
def test_what_it_decides(saved, now, old, new, verdict, text):
    found = decided(saved, now, old, new)
    assert (found.verdict, bool(found.failure)) == (verdict, verdict in ("regressed", "changed"))
    assert text in f"{found.note}\n{found.failure}"


@pytest.mark.parametrize(
    ("saved", "now", "verdict"),
    [
        (None, run(3.0), "ok"),
        (SAVED, unsure(1.05, 0.2), "ok"),
        (SAVED, run(0.5), "improved"),
        (PROBED, slow_day(2.2), "ok"),
        (PROBED, run(3.0, machine=reading(1.3)), "regressed"),
        (SAVED, run(1.5), "regressed"),
        (SAVED, run(1.0, rows=7), "changed"),
    ],
    ids=["another-class", "noise", "faster", "a-halved-machine", "halved", "a-drop", "other-work"],
)
def test_the_baselines_inputs_settle_it_without_a_replay(saved, now, verdict):
    sides, rules = (saved and measurement(saved), measurement(now)), Rules(same_inputs=True)
    assert (result_of(*sides, rules).verdict, is_replayed(*sides, rules, "auto")) == (
        verdict,
        False,
    )


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [({"wait_s": 1.0}, 1.0, "ok"), ({}, 1.0, "regressed"), ({"wait_s": 2.0}, 2.0, "regressed")],
    ids=["cleared", "not-recorded", "not-reproduced"],
)
def test_only_a_faithful_replay_of_the_same_metric_clears_it(old, new, verdict):
    runs = run(1.0, wait_s=1.0), run(1.0, wait_s=2.0), run(1.0, **old), run(1.0, wait_s=new)
    assert decided(*runs, metrics={"wait_s": Gate()}).verdict == verdict


@pytest.mark.parametrize(("seconds", "outcome"), [(1.5, "failed"), (1.105, "passed")])
def test_without_a_replay_the_stored_verdict_stands_with_the_reason(seconds, outcome):
    stored = judged_of(measurement(SAVED), measurement(run(seconds)))
    found = without_replay(stored, "It is lost.", BASELINE)
    assert (found.outcome, found.verdict) == (outcome, stored.judgement.comparison.verdict)
    assert "baseline's code was not replayed. It is lost" in (found.failure or found.note)


def test_a_baseline_that_could_not_be_compared_fails_and_that_run_can_be_promoted():
    stored = judged_of(None, measurement(SAVED), blank=new_result(machine=Machine(name="runner")))
    found = without_replay(stored, "It is lost.", BASELINE)
    assert (found.outcome, found.verdict) == ("failed", "inconclusive")
    for part in ("another machine or cluster (laptop)", "It is lost.", "--raytrain-save"):
        assert part in found.failure
    assert why_no_baseline(found, None) is None


def test_it_takes_this_machines_baseline_or_else_the_newest_with_the_same_setting(tmp_path):
    def key(machine, **setting):
        return Key(test="t", machine=Machine(name=machine), setting=setting)

    baselines = Baselines(tmp_path)
    for one, year in [(key("a"), "2020"), (key("b"), "2022"), (key("c", store="minio"), "2024")]:
        baselines.save(one, measurement(run(1.0).but(time=year)))
    newest = baselines.path(key("b"))
    assert baselines.serving(key("a")).path == baselines.path(key("a"))
    assert baselines.serving(key("c", object_store="disk", cluster="gpu")).path == newest
    assert baselines.serving(key("c").but(test="t-pinned"), "t").path == newest
    (candidate,) = baselines.that_may_serve(key("a", cluster="gpu"))
    assert candidate.path == baselines.path(key("a"))
    assert baselines.serving(key("a", store="aws")) is None
    baselines.path(key("b")).write_text("")
    with pytest.raises(RaytrainError, match="it is empty"):
        baselines.serving(key("c"))


def test_a_slower_host_does_not_void_a_replay_on_another_version_of_a_probe():
    slow = run(1.2, machine=reading(1.2, pillow="2", python_speed=1.0))
    found = decided(run(1.0, machine=reading()), slow, slow, slow)
    assert (found.decision.verdict, found.ending.failure) == ("ok", None)
