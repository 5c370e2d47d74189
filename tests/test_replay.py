"""--raytrain-replay: what it decides, and real runs in real repositories."""

from xml.etree import ElementTree

import pytest
from builders import measurement, run
from environments import commit_all, git
from test_against import state, verdicts

from pytest_raytrain import Gate
from pytest_raytrain.compare import replay
from pytest_raytrain.gate.model import Key, Machine, Metric
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.results.baselines import Baselines
from pytest_raytrain.results.judged import judged
from pytest_raytrain.results.result import Against, Result

INSTALLED = {"distributions": "same", "versions": {"ray": "1"}}
UPGRADED = {"distributions": "other", "versions": {"ray": "2"}}
SAVED = run(1.0).but(**INSTALLED)


def result(now, before=SAVED, **rules):
    blank = Result(test="t", nodeid="t")
    metrics = {name: Metric(unit="s", better="lower") for name in rules.get("metrics", ())}
    sides = [one and measurement(one, metrics=metrics) for one in (before, now)]
    return judged(blank, *sides, Rules(**rules))


def beside(now, before=SAVED, **rules):
    against = Against(name="commit abc", commit="abc", uncompared_dependencies=[])
    return result(now, before, side_by_side=True, replayed=True, **rules).but(against=against)


def unsure(seconds, spread):
    """Rounds that vary so much."""
    rounds = [run(seconds * (1 + spread * sign), 1).rounds[0] for sign in (-1, 1) * 3]
    return run(1.0).but(rounds=rounds)


@pytest.mark.parametrize(
    ("stored", "modes"),
    [
        (result(run(1.0)), ["always"]),
        (result(run(0.5)), ["always"]),
        (result(run(1.5)), ["auto", "always"]),
        (result(unsure(1.05, 0.2)), ["auto", "always"]),
        (result(run(1.0), None), ["auto", "always"]),
        (result(run(1.5, rows=7)), []),
        (result(run(1.5), min_rows_per_s=1e9), []),
        (result(run(1.5), purpose="save"), []),
        (result(run(1.5), purpose="extend"), []),
        (Result(test="t", nodeid="t"), []),
    ],
    ids=lambda value: str(getattr(value, "verdict", "")),
)
def test_when_it_replays(stored, modes):
    assert [one for one in ("auto", "always", "never") if replay.is_wanted(stored, one)] == modes


@pytest.mark.parametrize(
    ("stored", "libraries", "replayed", "verdict", "text"),
    [
        (run(1.5), INSTALLED, run(1.0), "ok", "the stored rounds gave regressed at -33%"),
        (run(1.5), INSTALLED, run(1.3), "regressed", "run here side by side"),
        (run(1.5), INSTALLED, unsure(1.0, 0.2), "inconclusive", "stored rounds gave regressed"),
        (run(1.2), INSTALLED, unsure(1.05, 0.3), "regressed", "does not rule out this drop"),
        (run(1.5), UPGRADED, run(1.0), "regressed", "not the baseline's (ray 1 → 2)"),
        (run(1.5), {"distributions": "other"}, run(1.0), "regressed", "does not list"),
        (unsure(1.05, 0.2), UPGRADED, run(1.0), "ok", "an upgrade was not compared"),
        (unsure(1.05, 0.2), INSTALLED, run(1.5), "regressed", "--raytrain-save"),
        (run(1.0), INSTALLED, run(1.0, rows=7), "changed", "The work differs"),
    ],
)
def test_what_it_decides(stored, libraries, replayed, verdict, text):
    found = replay.decided(result(stored.but(**libraries)), beside(replayed), SAVED)
    assert (found.verdict, bool(found.failure)) == (verdict, verdict in ("regressed", "changed"))
    assert text in f"{found.note}\n{found.failure}"


def test_a_baseline_that_names_no_distributions_is_never_overruled():
    found = replay.decided(result(run(1.5)), beside(run(1.0)), run(1.0))
    assert "too old to say which packages" in found.failure


def test_only_a_replay_of_the_same_metric_clears_it():
    gated = {"metrics": {"wait_s": Gate()}}
    saved = run(1.0, wait_s=1.0).but(**INSTALLED)
    stored = result(run(1.0, wait_s=2.0).but(**INSTALLED), saved, **gated)
    assert replay.decided(stored, beside(saved, saved, **gated), saved).verdict == "ok"
    assert replay.decided(stored, beside(saved, run(1.0), **gated), saved).verdict == "regressed"


def test_it_takes_this_machines_baseline_or_else_the_newest_with_the_same_setting(tmp_path):
    def key(machine, **setting):
        return Key(test="t", machine=Machine(name=machine), setting=setting)

    baselines = Baselines(tmp_path)
    for one, year in [(key("a"), "2020"), (key("b"), "2022"), (key("c", store="minio"), "2024")]:
        baselines.save(one, measurement(run(1.0).but(time=year)))
    assert baselines.of_any_machine(key("a"))[1].time == "2020"
    assert baselines.of_any_machine(key("c", object_store="disk"))[1].time == "2022"
    assert baselines.of_any_machine(key("a", store="aws")) is None


TESTS = """
import mine, os, pytest, time

@pytest.fixture
def take(throughput, job, monkeypatch, pytestconfig):
    # A side may have a release without the option.
    assert not (pytestconfig.option.raytrain_side and pytestconfig.option.raytrain_replay)
    assert "OF_A_FIXTURE" not in os.environ
    monkeypatch.setenv("OF_A_FIXTURE", "1")
    def take(seconds):
        with open(os.environ["LOG"], "a") as log:
            print(seconds, file=log)
        monkeypatch.setenv("SECONDS_A_ROUND", str(seconds * float(os.environ.get("MACHINE", 1))))
        time.sleep(float(os.environ.get("SLEEP", 0)))
        throughput(job)
    return take

def test_slowed(take): take(mine.SECONDS)

def test_same(take): take(1)
"""


@pytest.fixture
def slowed(repo):
    """Its baselines are committed, and a later commit has made one of its two tests slower."""
    repo.write("test_it.py", TESTS)
    repo.write("mine.py", "SECONDS = 1")
    commit_all(repo.path)
    repo.measured = git(repo.path, "rev-parse", "--short=7", "HEAD")
    assert repo.run("--raytrain-save", "--raytrain-machine=laptop").status == 0
    commit_all(repo.path)
    repo.write("mine.py", "SECONDS = 2")
    commit_all(repo.path)
    return repo


def test_a_laptops_baselines_gate_another_machine_also_under_xdist(slowed, tmp_path):
    slowed.write("test_new.py", "def test_new(throughput, job): throughput(job)")
    before = state(slowed.path)
    options = ["--raytrain-replay", "auto", "-n", "2", f"--junitxml={tmp_path}/junit.xml"]
    done = slowed.run(*options, MACHINE=3)
    assert verdicts(done) == {"slowed": "regressed", "same": "ok", "new": "new"}
    (failed,) = (one for one in done.results if one["failure"])
    assert (failed["change"], failed["against"]["commit"]) == (pytest.approx(-0.5), slowed.measured)
    assert "For 2 tests, the baseline's code ran in turn" in done.text
    assert "To record baselines, run again with --raytrain-save" in done.text
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    found = {one.get("name"): one.find("failure") is not None for one in cases}
    assert found == {"test_slowed": True, "test_same": False, "test_new": False}
    assert state(slowed.path) == before


def test_a_slow_day_is_cleared_and_no_time_limit_counts_the_replay(slowed):
    slowed.without.remove("timeout")
    options = ["--raytrain-machine=laptop", "-k", "same"]
    stored = slowed.run(*options, "--raytrain-replay=never", MACHINE=3).result
    assert (stored["verdict"], stored["method"]) == ("regressed", "stored")
    done = slowed.run(*options, "--timeout=8", MACHINE=3, SLEEP=3)
    assert (done.status, done.result["verdict"]) == (0, "ok")
    assert "the stored rounds gave regressed at -67%" in done.text


def test_a_slow_upgrade_is_not_excused(slowed, tmp_path):
    (tmp_path / "site/slow-2.0.dist-info").mkdir(parents=True)
    options = ["--raytrain-machine=laptop", "-k", "same", "--raytrain-replay=auto"]
    done = slowed.run(*options, MACHINE=3, PYTHONPATH=tmp_path / "site")
    assert (done.status, done.result["verdict"]) == (1, "regressed")
    assert "the code does not explain the drop; but the installed" in done.result["failure"]


def test_where_it_cannot_run_the_stored_verdict_stands_with_the_reason(slowed, tmp_path):
    options = ["--raytrain-machine=laptop", "-k", "slowed", "--raytrain-replay=auto"]
    git(tmp_path, "clone", "--depth=1", slowed.path.as_uri(), "shallow")
    done = slowed.run(*options, tmp_path / "shallow")
    assert (done.status, done.result["change"]) == (1, pytest.approx(-0.5))
    assert "fetch-depth: 0" in done.result["failure"]

    slowed.write("test_it.py", TESTS.replace("import mine", "import generated, mine"))
    slowed.write("generated.py", "")
    (slowed.path / ".git/info/exclude").write_text("generated.py")
    commit_all(slowed.path)
    (tmp_path / "log").unlink()
    assert slowed.run(*options, "--raytrain-save").status == 0
    assert (tmp_path / "log").read_text().split() == ["2"]
    done = slowed.run(*options, MACHINE=3)
    assert (done.status, done.result["verdict"]) == (1, "regressed")
    assert "No module named 'generated'" in done.result["failure"]
    done = slowed.run(*options[1:])
    assert (done.status, done.result["verdict"]) == (0, "new")
    assert "To see why, run it with --raytrain-against=" in done.result["note"]
