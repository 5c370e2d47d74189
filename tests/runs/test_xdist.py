"""Measured tests among others, under xdist."""

import json
import re

import pytest_benchmark
from builders import ONE
from packaging.version import Version

# Before we are configured, and so before we can take that back.
WARNS_AT_ONCE = Version(pytest_benchmark.__version__) < Version("5.3.1")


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
    assert WARNS_AT_ONCE or "automatically disabled" not in done.text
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
    done = project.run("-n", "2", "--dist", "loadfile", "-v", "-p", "in_order", process=True)
    assert re.search(r"gw1.* PASSED test_b.py", done.text)
    assert WARNS_AT_ONCE or "automatically disabled" not in done.text
