"""Our rounds in pytest-benchmark, and its rounds in our gate."""

import json

TESTS = """
def test_job(throughput, job):
    calls = []
    throughput(lambda: calls.append(1) or job())
    print("calls:", len(calls))

def test_other(): pass
"""


def test_its_table_and_json_hold_our_rounds(project):
    project.write("test_it.py", TESTS)
    done = project.run("--benchmark-json=out.json", SECONDS_A_ROUND=2)
    (entry,) = json.loads((project.path / "out.json").read_text())["benchmarks"]
    assert entry["stats"]["data"] == [2] * 5
    assert (entry["extra_info"]["rows_per_s"], entry["extra_info"]["verdict"]) == (50, "new")
    assert "benchmark: 1 tests" in done.text
    assert "warning" not in done.text


def test_its_switches_keep_their_meaning(project):
    project.write("test_it.py", TESTS)
    assert project.run("--benchmark-skip").result["outcome"] == "skipped"
    only = project.run("--benchmark-only")
    assert (only.result["rounds"], "1 passed, 1 skipped" in only.text) == (5, True)
    disabled = project.run("--benchmark-disable", "-s")
    assert (disabled.status, disabled.result["verdict"]) == (0, None)
    assert "calls: 1" in disabled.text
    assert "Nothing was compared" in disabled.text


def test_one_marker_gates_a_plain_benchmark(project):
    project.write(
        "test_it.py",
        """
        import os, pytest
        pytestmark = pytest.mark.throughput
        now = [0.0]

        def work():
            now[0] += float(os.environ.get("SECONDS_A_ROUND", 1))

        @pytest.mark.benchmark(timer=lambda: now[0])
        def test_plain(benchmark, job):
            benchmark.pedantic(work, rounds=100)

        def test_other(): pass
        """,
    )
    assert project.run("--raytrain-save").result["rows_per_s"] == 1
    assert project.run().result["verdict"] == "ok"
    for options in ([], ["-n", "2"]):
        done = project.run(*options, SECONDS_A_ROUND=2)
        assert (done.status, done.result["verdict"]) == (1, "regressed")
        assert "1 failed, 1 passed" in done.text
