"""Measuring in real pytest runs: what is counted, and how mistakes and hangs end."""

import os
import pty
import subprocess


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
        def test_a_dataset(throughput):
            throughput.ingest(type("Dataset", (), {"__module__": "ray.data.dataset"})())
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
    done = project.run("--raytrain-timeout=2", "-k", "not deselected", process=True, **escaping)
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
        "a_dataset": "A dataset is not its batches",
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
    done = project.run("--raytrain-timeout=3")
    assert done.status == 1
    assert "test_job: The warm-up round did not finish in 3 s" in done.text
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


def test_progress_shows_on_a_terminal_only(saved):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run(saved.command(), stdout=theirs, env=env, check=True, timeout=120)
    os.close(theirs)
    assert b"round 2: 100 rows/s" in os.read(ours, 10**5)
    os.close(ours)
    assert "round 2" not in saved.run().text


def test_coverage_slows_no_round_that_counts_and_still_covers_the_work(project):
    project.write("mine.py", "import sys\ndef work(log):\n    log.append(bool(sys.gettrace()))")
    tests = """
    import mine
    def test_it(throughput, job):
        traced = []
        throughput(lambda: mine.work(traced) or job())
        assert traced == [True] + [False] * 5
    """
    project.write("test_it.py", tests)
    project.without.remove("pytest_cov")
    done = project.run(
        "--cov=mine", "--cov=test_it", "--cov-fail-under=100", COVERAGE_CORE="ctrace", process=True
    )
    assert done.status == 0
