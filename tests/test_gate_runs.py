"""The gate, through real pytest runs."""

import json
import os
import pty
import re
import subprocess
from xml.etree import ElementTree

import pytest
from builders import ONE


def test_a_regression_fails_and_says_why(saved):
    before = saved.baselines()
    same = saved.run()
    assert same.status == 0
    expected = {"verdict": "ok", "rows": 1000, "seconds": 10, "rows_per_s": 100, "cause": None}
    assert {name: same.result[name] for name in expected} == expected
    slow = saved.run(SECONDS_A_ROUND=1.25)
    assert (slow.status, slow.result["verdict"]) == (1, "regressed")
    assert slow.result["change"] == pytest.approx(-0.2, abs=0.01)
    for part in [
        "Throughput fell 20% (",
        "baseline  100 rows/s  10 rounds in 1 run",
        "now       80 rows/s  10 rounds",
        "--raytrain-save",
    ]:
        assert part in slow.text
    assert saved.run("--raytrain-tolerance=30%", SECONDS_A_ROUND=1.25).status == 0
    fast = saved.run(SECONDS_A_ROUND=0.5)
    assert (fast.status, fast.result["verdict"]) == (0, "improved")
    assert "Keep the gain with --raytrain-save" in fast.text
    assert saved.baselines() == before


def test_no_option_turns_the_gate_off(saved, subtests):
    ways = ["-q", "--no-summary", "-p no:terminal", "-n 2 --dist load", "-n 2 --dist loadgroup"]
    saved.write("test_it.py", "import pytest\n@pytest.mark.xdist_group('g')\n" + ONE)
    for way in ways:
        with subtests.test(way):
            done = saved.run(*way.split(), "--junitxml=junit.xml", SECONDS_A_ROUND=2)
            assert (done.status, done.result["verdict"]) == (1, "regressed")
            (failure,) = ElementTree.parse(saved.path / "junit.xml").iter("failure")
            assert "Throughput fell 50%" in failure.get("message")


def test_doing_less_is_not_a_speed_up(saved):
    done = saved.run(ROWS=50, SECONDS_A_ROUND=0.4)
    assert (done.status, done.result["verdict"]) == (1, "changed")
    assert "rows a round: 100 → 50" in done.text
    done = saved.run("--raytrain-fail-on=", ROWS=50)
    assert (done.status, "let through" in done.result["note"]) == (0, True)


def test_a_run_that_compared_nothing_says_so(saved):
    done = saved.run("--raytrain-machine=other")
    assert (done.status, done.result["verdict"]) == (0, "new")
    assert "Nothing was compared with a baseline" in done.text
    assert "no baseline; the nearest is for" in done.text
    assert saved.run("--raytrain-machine=other", "--raytrain-fail-on=new,changed").status == 1
    assert "typo, which does not exist" in saved.run("--raytrain-baselines=typo").result["note"]


def test_a_slower_warm_up_is_shown_and_can_be_gated(project):
    project.write(
        "test_it.py",
        """
        import os, pytest
        from pytest_raytrain import Gate

        @pytest.fixture
        def starting(job):
            extra = iter(range(int(os.environ["EXTRA"])))
            return lambda: [job() for _ in [0, *extra]][0]

        def test_shown(throughput, starting): throughput(starting)

        @pytest.mark.throughput(metrics={"warm_up_s": Gate(tolerance=0.5)})
        def test_gated(throughput, starting): throughput(starting)

        def test_its_own(throughput, starting):
            throughput(starting)
            throughput.record("warm_up_s", 7, "ms")
        """,
    )
    project.run("--raytrain-save", EXTRA=0)
    done = project.run(EXTRA=4)
    shown, gated, own = done.results
    assert (shown["verdict"], shown["metrics"]["warm_up_s"]["value"]) == ("ok", 5)
    assert "warm-up took longer (warm_up_s: 1 → 5)" in done.text
    assert gated["failure"].startswith("warm_up_s went from 1 to 5 s")
    assert own["metrics"]["warm_up_s"]["value"] == 7


def test_a_frozen_clock_changes_neither_figures_nor_deadlines(project):
    project.write(
        "test_it.py",
        """
        import time, freezegun

        @freezegun.freeze_time("2001-01-01")
        def test_job(throughput): throughput(lambda: time.sleep(0.01) or 1)

        @freezegun.freeze_time("2001-01-01")
        def test_hang(throughput): throughput(lambda: time.sleep(600))
        """,
    )
    job, hang = project.run("--raytrain-timeout=2").results
    assert job["rows_per_s"] <= 100
    assert not job["measurement"]["runs"][0]["time"].startswith("2001")
    assert "did not finish in 2 s" in hang["failure"]


def test_any_text_can_be_stored_and_none_controls_the_terminal(project):
    project.write(
        "test_it.py",
        """
        import pytest
        from pytest_raytrain import Gate
        ODD = "caf\\udce9 \\x1b[2J"

        @pytest.mark.throughput(name=ODD, metrics={ODD: Gate()})
        def test_job(throughput, job):
            throughput(job, unit=ODD, work={ODD: [ODD]})
            throughput.record(ODD, 1, ODD)
        """,
    )
    assert project.run("--raytrain-save").status == 0
    done = project.run("--raytrain-markdown=out.md", SECONDS_A_ROUND=2)
    assert (done.status, done.result["verdict"]) == (1, "regressed")
    assert "100 caf\\udce9 \\x1b[2J/s" in done.text
    assert "\x1b" not in done.text


@pytest.mark.parametrize("options", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_a_run_that_dies_leaves_no_complete_result_file(project, options):
    project.write("test_it.py", "import os\ndef test_job(throughput): os._exit(1)")
    report = project.write("out.json", '{"complete": true}')
    assert project.run(f"--raytrain-json={report}", *options).status == 1
    assert json.loads(report.read_text())["complete"] is False


def test_further_metrics_and_floors(project):
    project.write(
        "test_it.py",
        """
        import os, pytest
        from pytest_raytrain import Gate

        @pytest.mark.throughput(min_rows_per_s=90, metrics={"loss": Gate(tolerance=0.2, max=3)})
        def test_job(throughput, job):
            throughput(job)
            throughput.record("loss", float(os.environ.get("LOSS", 1)), unit="nats", better="lower")
        """,
    )
    low = project.run("--raytrain-save", SECONDS_A_ROUND=2, LOSS=4)
    assert "50 rows/s, below the floor of 90" in low.text
    assert "loss is 4 nats, above its max of 3" in low.text
    assert (low.status, project.baselines()) == (1, {})
    project.run("--raytrain-save")
    worse = project.run(LOSS=2)
    assert (worse.status, worse.result["metrics"]["loss"]["verdict"]) == (1, "regressed")
    assert "loss went from 1 to 2 nats: 100% worse" in worse.text


def test_mistakes_fail_with_their_cause(project, subtests):
    project.write(
        "test_it.py",
        """
        import time, pytest
        from pytest_raytrain import Gate
        mark = pytest.mark.throughput

        def test_nothing(throughput): pass
        @mark
        def test_only_marked(): pass
        def test_name(throughput): raise ValueError("caf\\udce9.jpg")
        def test_twice(throughput, job): throughput(job); throughput(job)
        def test_no_rows(throughput):
            once = iter([[1]])
            throughput.ingest(lambda: once)
        def test_not_a_function(throughput): throughput.ingest([1])
        def test_bad_work(throughput, job): throughput(job, work={"a": object()})
        def test_nan(throughput): throughput.record("loss", float("nan"))
        def test_hang(throughput): throughput(lambda: time.sleep(600))
        @mark(tolerence=0.1)
        def test_keyword(throughput, job): throughput(job)
        @mark(tolerance=15)
        def test_value(throughput, job): throughput(job)
        @mark(metrics={"typo": Gate()})
        def test_metric(throughput, job): throughput(job)
        @mark(name="same")
        def test_clash(throughput, job): throughput(job)
        @mark(name="same")
        def test_deselected(throughput, job): throughput(job)
        @pytest.mark.skip(reason="not today")
        def test_skipped(throughput): pass
        """,
    )
    # Or pytest itself would print the name's stray byte, which pytester cannot read.
    escaping = {"PYTHONIOENCODING": "utf-8:backslashreplace"}
    done = project.run("--raytrain-timeout=2", "-k", "not deselected", **escaping)
    found = {
        one["nodeid"].split("::test_")[1]: one["failure"] or one["note"] for one in done.results
    }
    expected = {
        "nothing": "measured nothing",
        "only_marked": "measured nothing",
        "name": "caf\\udce9.jpg",
        "twice": "measures once",
        "no_rows": "Round 1 delivered no rows",
        "not_a_function": "needs a function",
        "bad_work": "work= must be a dict of plain JSON",
        "nan": "loss must be a finite number",
        "hang": "did not finish in 2 s",
        "keyword": "Did you mean tolerance?",
        "value": "tolerance is a fraction",
        "metric": "typo, which this test did not record",
        "clash": "Several tests would share the baseline same",
        "skipped": "skipped (not today)",
    }
    for name, part in expected.items():
        with subtests.test(name):
            assert part in found[name]
    assert [one["outcome"] for one in done.results].count("failed") == len(expected) - 1


def test_a_hang_in_native_code_ends_the_run_with_the_reason(project):
    project.write(
        "test_it.py",
        """
        import ctypes
        from pytest_raytrain.process import watchdog
        watchdog._REPEAT_S = 0.05

        def deadlock():
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.CDLL(None).pthread_mutex_lock(mutex)

        def test_job(throughput): throughput(deadlock)
        """,
    )
    done = project.run("--raytrain-timeout=0.5")
    assert done.status == 1
    assert "test_job: The warm-up round did not finish in 0.5 s" in done.text
    assert "in deadlock" in done.text


def test_a_hosts_own_fixture_of_the_same_name_is_left_alone(project):
    project.write(
        "test_it.py",
        """
        import pytest
        @pytest.fixture
        def throughput(benchmark): return benchmark
        def test_job(throughput): throughput.pedantic(int)
        """,
    )
    done = project.run()
    assert (done.status, done.results) == (0, [])


def test_warm_up_and_setup_are_not_counted(project):
    project.write(
        "test_it.py",
        """
        def test_job(throughput, job):
            calls = []
            def work():
                calls.append(1)
                throughput.record("call", len(calls))
                return job()
            measured = throughput(work, setup=job, unit="tokens")
            assert (len(calls), measured.rounds, measured.seconds) == (6, 5, 5)
            assert measured.metrics == {"call": 4, "warm_up_s": 1}
        """,
    )
    done = project.run()
    assert (done.status, done.result["unit"]) == (0, "tokens")


def test_a_fixture_may_do_the_measuring(saved):
    fixture = (
        "import pytest\n@pytest.fixture\ndef measured(throughput, job): return throughput(job)"
    )
    saved.write("test_it.py", f"{fixture}\ndef test_job(measured): assert measured.rows")
    assert saved.run(SECONDS_A_ROUND=2).result["failure"].startswith("Throughput fell 50%")


def test_under_xdist_nothing_else_runs_during_a_round(project):
    project.write(
        "test_it.py",
        """
        import time, pytest

        def log(kind):
            start = time.monotonic()
            time.sleep(0.05)
            with open("log", "a") as file:
                print(kind, start, time.monotonic(), file=file)
            return 1

        @pytest.mark.parametrize("n", range(40))
        def test_other(n): log("other")

        @pytest.mark.parametrize("n", range(3))
        def test_job(throughput, n): throughput(lambda: log("round"))

        @pytest.mark.parametrize("n", range(40))
        def test_another(n): log("other")
        """,
    )
    done = project.run("-n", "2", "--raytrain-save", "--benchmark-json=benchmark.json")
    assert (done.status, len(done.results), len(project.baselines())) == (0, 3, 3)
    assert len(json.loads((project.path / "benchmark.json").read_text())["benchmarks"]) == 3
    assert "automatically disabled" not in done.text
    lines = map(str.split, (project.path / "log").read_text().splitlines())
    spans = [(kind, float(start), float(end)) for kind, start, end in lines]
    for kind, start, end in spans:
        assert kind == "other" or sum(a < end and start < b for _, a, b in spans) == 1


def test_an_xdist_worker_without_a_measured_test_does_not_say_that_none_ran(project):
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    project.write("test_b.py", ONE)
    project.write(
        "in_order.py",
        """
        import os, time

        # The first worker to be ready gets the larger file.
        def pytest_testnodeready(): open("ready", "w").close()

        while os.environ.get("PYTEST_XDIST_WORKER") == "gw1" and not os.path.exists("ready"):
            time.sleep(0.05)
        """,
    )
    done = project.run("-n", "2", "--dist", "loadfile", "-v", "-p", "in_order")
    assert re.search(r"gw1.* PASSED test_b.py", done.text)
    assert "automatically disabled" not in done.text


def test_progress_shows_on_a_terminal_only(saved):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run(saved.command(), stdout=theirs, env=env, check=True, timeout=120)
    os.close(theirs)
    assert b"round 2: 100 rows/s" in os.read(ours, 10**5)
    os.close(ours)
    assert "round 2" not in saved.run().text
