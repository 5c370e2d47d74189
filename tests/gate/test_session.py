"""The session of two sides: its launches, its turns and its fallbacks, on fake sides."""

import math
import random

import pytest
from builders import reading
from fake_sides import FakeComparison, FakeProcess, Work

from pytest_raytrain import Gate
from pytest_raytrain.compare import pace, side, turns
from pytest_raytrain.compare.protocol import Turn
from pytest_raytrain.gate.overall import overall
from pytest_raytrain.model.findings import Conflict
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.report import run

STRICT = Rules(tolerance=0.05)


@pytest.fixture(autouse=True)
def _short_deadlines(monkeypatch):
    monkeypatch.setattr(side, "_LEAST_WAIT_S", 0.01)


@pytest.fixture(autouse=True)
def _seeded_order(monkeypatch):
    """The sides draw from one generator, so the order of their turns decides their times."""
    monkeypatch.setattr(turns, "_RANDOM", random.Random(0))


def test_tests_share_one_launch_and_each_gets_its_own_verdict():
    theirs = {"slowed": Work(), "same": Work(), "faster": Work(), "gone": Work()}
    ours = {"slowed": Work(2.0), "same": Work(), "new": Work(), "faster": Work(0.5)}
    comparison = FakeComparison(theirs, ours)
    results = comparison.results()
    assert [result.verdict for result in results] == ["regressed", "ok", "new", "improved"]
    assert (results[0].change, results[0].method) == (pytest.approx(-0.5), "rounds")
    assert results[2].note == "main has no such test"
    assert results[0].against.missing_tests == ["gone"]
    assert [name for name, *_ in comparison.launches] == ["main", "ours"]


@pytest.mark.parametrize(("seconds", "launches"), [(1, 1), (1.5, 1), (1.05, 3)])
def test_only_a_marginal_verdict_launches_again(seconds, launches):
    comparison = FakeComparison(Work(), Work(seconds, rules=STRICT))
    assert (comparison.result().baseline.runs, len(comparison.launches)) == (launches, 2 * launches)


@pytest.mark.parametrize(("cores", "method"), [(2.0, "slices"), (0.5, "rounds")])
def test_only_work_that_computes_is_sliced(cores, method):
    works = [Work(seconds, machine=reading(own=cores)) for seconds in (1.0, 2.0)]
    result = FakeComparison(*works).result()
    assert (result.method, result.change) == (method, pytest.approx(-0.5))


@pytest.mark.parametrize(("where", "runs"), [("in_rounds", 1), ("once", 2)])
def test_a_gated_metric_is_paired_and_one_sample_a_run_takes_a_second_launch(where, runs):
    rules = Rules(metrics={"m": Gate()})
    result = FakeComparison(*(Work(rules=rules, **{where: {"m": m}}) for m in (1.0, 2.0))).result()
    assert (result.metrics["m"].verdict, result.metrics["m"].change) == ("regressed", -1)
    assert result.baseline.runs == runs


ON_A_GPU = {"ready": {"holds_gpu": True}, "machine": reading()}


def test_two_sides_that_fit_on_a_gpu_take_turns_by_rounds_and_never_in_slices():
    on_the_cpu = FakeComparison(*(Work(s, 0.05, machine=reading()) for s in (1.0, 1.1))).result()
    on_a_gpu = FakeComparison(*(Work(s, 0.05, **ON_A_GPU) for s in (1.0, 1.1))).result()
    assert (on_the_cpu.method, on_a_gpu.method) == ("slices", "rounds")


TIMED = {"rules": Rules(metrics={"m": Gate()}), "once": {"m": 1.0}, "unit": "s"}
APART = {
    "the test gates the memory of a GPU that both sides would use": {
        "rules": Rules(metrics={"peak_gpu_memory_bytes": Gate()}),
        "in_rounds": {"peak_gpu_memory_bytes": 1.0},
    },
    "the two sides do not fit on the GPU together": {**ON_A_GPU, "gpu_fullness": 0.95},
    "main is connected to a server, which a suspension does not stop": {"peer": "a server"},
    "it failed on main while both sides were alive (Address in use)": {"beside_another": "fails"},
    "it failed on main while both sides were alive": {"beside_another": "dies"},
    "main got no further in 0 s while the other side was alive": {"beside_another": "hangs"},
    "the test times m itself, which would count the other's turns": TIMED,
}


@pytest.mark.parametrize(("reason", "fields"), APART.items(), ids=APART)
def test_sides_that_cannot_both_be_alive_take_whole_runs(reason, fields):
    comparison = FakeComparison(Work(**fields), Work(2.0, **fields))
    result = comparison.result()
    assert (result.method, result.change) == ("runs", pytest.approx(-0.5))
    assert result.note == f"compared in whole runs, as {reason}"
    alone = [name for name, _, mode in comparison.launches if mode.alone]
    assert alone == ["main", "ours", "ours", "main"]


@pytest.mark.parametrize("trouble", ["fails", "dies"])
def test_one_tests_whole_runs_leave_the_next_one_its_turns(trouble):
    works = {"first": Work(beside_another=trouble), "second": Work()}
    assert [result.method for result in FakeComparison(works, works).results()] == [
        "runs",
        "rounds",
    ]


def test_a_lack_of_memory_sends_every_test_to_whole_runs():
    works = {"first": Work(), "second": Work()}
    comparison = FakeComparison(works, works)
    comparison.launchers[1].conflict = Conflict("memory")
    for result in comparison.results():
        assert (result.verdict, "do not fit in memory" in result.note) == ("ok", True)


@pytest.mark.parametrize(("seconds", "runs"), [(1, 2), (1.5, 2), (1.1, 6)])
def test_more_whole_runs_are_taken_while_the_verdict_is_unclear(seconds, runs):
    works = [Work(s, peer="a server") for s in (1.0, seconds)]
    assert FakeComparison(*works).result().baseline.runs == runs


@pytest.mark.parametrize(
    ("theirs", "ours", "outcome", "text"),
    [
        ("fails", None, "failed", "did not pass on main.\n\nOSError: Address in use\n\nDo this."),
        ("dies", None, "failed", "During this test, pytest ended with status 7:\n  a crash"),
        ("hangs", None, "failed", "pytest was stopped, as main got no further"),
        ("skips", None, "passed", "on main it is skipped (no data)"),
        (None, "fails", "failed", "OSError: Address in use"),
        (None, "hangs", "failed", "pytest was stopped, as ours got no further"),
        (None, "skips", "skipped", "skipped (no data)"),
    ],
)
def test_a_side_that_cannot_measure_says_why_and_the_next_test_runs(theirs, ours, outcome, text):
    sides = [{"first": Work(alone=trouble), "second": Work()} for trouble in (theirs, ours)]
    first, second = FakeComparison(*sides).results()
    assert (first.outcome, second.verdict) == (outcome, "ok")
    assert text in (first.failure or first.note)


def test_a_replay_measures_nothing_that_has_no_partner():
    result = FakeComparison({}, Work()).result(replayed=True)
    assert (result.measurement, result.note) == (None, "main has no such test")


@pytest.mark.parametrize(("unasked", "writable"), [(True, ["/data/out"]), (False, [])])
def test_an_unasked_side_stays_confined_to_where_todays_test_writes(unasked, writable):
    works = [Work(beside_another="fails", writes=[path]) for path in ("/precious", "/data/out")]
    comparison = FakeComparison(*works, unasked=unasked)
    assert comparison.result().verdict == "ok"
    together, *alone = [mode for name, _, mode in comparison.launches if name == "main"]
    assert (together.confined, list(together.writable)) == (True, [])
    assert [(mode.confined, list(mode.writable)) for mode in alone] == [(unasked, writable)] * 2


def test_sides_that_are_not_suspended_never_work_at_the_same_time(monkeypatch):
    """On an attached cluster, Ray Data would give each of them half the CPUs."""
    at_work, most_at_once = set(), []
    send, receive = FakeProcess.send, FakeProcess.receive

    def begins(process, call):
        if isinstance(call, Turn):
            at_work.add(process)
            most_at_once.append(len(at_work))
        send(process, call)

    def answers(process, seconds):
        at_work.discard(process)
        return receive(process, seconds)

    for name, value in {"suspends": False, "send": begins, "receive": answers}.items():
        monkeypatch.setattr(FakeProcess, name, value)
    assert FakeComparison(Work(), Work()).result().verdict == "ok"
    assert set(most_at_once) == {1}


@pytest.mark.parametrize(("peer", "launches"), [(None, 2), ("a server", 8)])
def test_live_sides_are_profiled_without_a_further_launch(peer, launches):
    theirs = {"slowed": Work(peer=peer), "same": Work(peer=peer)}
    comparison = FakeComparison(theirs, theirs | {"slowed": Work(2.0)}, profile="auto")
    slowed, same = comparison.results()
    assert (bool(slowed.profile), bool(slowed.baseline.profile), same.profile) == (True, True, None)
    assert len(comparison.launches) == launches


def simulated(drop, spread, count, peer=None):
    """Whole comparisons, with all their looks. A launch shifts the difference by 1.5%."""
    chance, noise = random.Random(0), {"spread": spread / math.sqrt(2), "peer": peer}
    theirs = Work(4.0, launch_spread=0.015, **noise)
    ours = Work(4.0 / (1 - drop), rules=STRICT, **noise)
    return [FakeComparison(theirs, ours, chance).result() for _ in range(count)]


def covered(results, drop):
    return sum(result.interval[0] <= -drop <= result.interval[1] for result in results)


def test_the_interval_holds_the_truth_nine_times_in_ten_where_it_stops():
    """A drop of just the tolerance is the worst case: it has most looks, and stops on bad luck."""
    noises = [(0.02, None), (0.06, None), (0.15, None), (0.06, "a server")]
    counts = [covered(simulated(0.05, spread, 100, peer), 0.05) for spread, peer in noises]
    # One count of a hundred has a standard deviation of three.
    assert (sum(counts) >= 360, min(counts) >= 86) == (True, True)


def test_launches_that_differ_more_than_expected_fail_none_of_hundreds_of_tests():
    chance = random.Random(0)
    theirs, ours = Work(4.0, spread=0.04, launch_spread=0.03), Work(4.0, spread=0.04)
    verdicts = [FakeComparison(theirs, ours, chance).result().verdict for _ in range(500)]
    assert "regressed" not in verdicts


def test_tests_that_each_pass_show_their_shared_drop_overall():
    names = [f"test{number}" for number in range(12)]
    theirs = {name: Work(4.0, spread=0.02) for name in names}
    results = FakeComparison(theirs, {name: Work(4.0 / 0.96) for name in names}).results()
    found = overall(results)
    assert ({result.verdict for result in results}, found.verdict, found.tests) == (
        {"ok"},
        "ok",
        12,
    )
    assert found.interval[0] < -0.04 < found.interval[1] < 0
    # However many tests there are, they share their launch.
    assert found.interval[1] - found.change > 0.02
    assert "They are slower, but by less than the tolerance of 10%" in run.overall_text(results)


class Clock:
    """Each round of a fake side takes its seconds."""

    def __init__(self, monkeypatch):
        self.now, take_round = 0.0, FakeProcess._round
        monkeypatch.setattr(pace, "monotonic", lambda: self.now)

        def timed(channel, turn):
            self.now += channel._work.seconds
            return take_round(channel, turn)

        monkeypatch.setattr(FakeProcess, "_round", timed)


def test_a_budget_is_shared_and_then_goes_to_the_least_settled_test(monkeypatch):
    clock = Clock(monkeypatch)
    theirs = {name: Work(4.0) for name in ("marginal", "noisy", "clear")}
    ours = theirs | {"marginal": Work(4.42), "noisy": Work(4.3, spread=0.2)}
    comparison = FakeComparison(theirs, ours)
    marginal, noisy, clear = comparison.results(pace=pace.Pace(budget_s=220))
    assert [tests for name, tests, _ in comparison.launches if name == "ours"] == [
        ["marginal", "noisy", "clear"],
        ["noisy", "marginal"],
    ]
    assert (clear.verdict, clear.note, clock.now < 260) == ("ok", None, True)
    for result in (marginal, noisy):
        assert "the budget of 220 s ran out before this verdict was settled" in result.note


@pytest.mark.parametrize("peer", [None, "a server"])
def test_a_test_that_the_budget_did_not_reach_fails_and_says_so(monkeypatch, peer):
    Clock(monkeypatch)
    works = {"first": Work(4.0), "second": Work(4.0, peer=peer)}
    first, second = FakeComparison(works, works).results(pace=pace.Pace(budget_s=10))
    assert (first.verdict, first.rounds) == ("ok", 5)
    assert (second.verdict, second.outcome) == ("inconclusive", "failed")
    assert "The budget of 10 s ran out before this test was compared" in second.failure


def test_the_progress_has_the_pairs_the_estimate_and_the_time_left(monkeypatch):
    Clock(monkeypatch)
    audience, notes = pace.Audience(), []
    audience.show = lambda *note: notes.append(note)
    works = {name: Work(4.0) for name in ("a.py::first", "a.py::second")}
    FakeComparison(works, works).results(pace=pace.Pace(audience))
    assert ("starting first", None) in notes
    assert ("3 pairs: +0%, -4% to +4%, in second", 16) in notes


@pytest.mark.parametrize(("drop", "verdict"), [(0, "ok"), (0.1, "regressed")])
def test_looking_again_and_again_keeps_the_verdicts_right(drop, verdict):
    results = simulated(drop, 0.04, 100)
    verdicts = [result.verdict for result in results]
    assert {"ok", "regressed"} & {*verdicts} == {verdict}
    assert (verdicts.count(verdict) >= 95, covered(results, drop) >= 90) == (True, True)


def test_a_settled_test_is_reported_before_the_next_one_begins():
    said, audience = [], pace.Audience()
    audience.say = said.append
    theirs = {"marginal": Work(), "slowed": Work(), "same": Work()}
    ours = {"marginal": Work(1.05, rules=STRICT), "slowed": Work(2.0), "same": Work()}
    first = next(FakeComparison(theirs, ours).settled(pace=pace.Pace(audience)))
    assert (first.name, first.result().decision.verdict) == ("slowed", "regressed")
    assert said == ["Comparing marginal with main", "Comparing slowed with main"]


def test_a_further_launch_says_why_it_is_needed():
    said, audience = [], pace.Audience()
    audience.say = said.append
    FakeComparison(Work(), Work(1.05, rules=STRICT)).results(pace=pace.Pace(audience))
    first, *further = said
    assert first == "Comparing t with main"
    assert ["again, as the verdict is not settled" in line for line in further] == [True, True]
