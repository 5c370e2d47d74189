"""--raytrain-counts and the counts' baselines, in real pytest runs."""

import pytest
from environments import commit_all
from torch.utils._python_dispatch import TorchDispatchMode

# A store is the cheapest thing to count, but each run would have to start one. So these tests
# have the real counter count a stand-in's steps, and need not import torch.
TESTS = """
import os, pytest, mine
from pytest_raytrain.process.tensors import steps

@pytest.fixture(autouse=True)
def counted(monkeypatch):
    end = steps.StepCounter.end
    def end_with_work(counter, rows):
        counter._running.by_place["mm in Net", __file__ + ":1"].bytes = mine.BYTES
        end(counter, rows)
    monkeypatch.setattr(steps.StepCounter, "end", end_with_work)

def test_step(throughput, job):
    calls = []
    throughput(lambda: calls.append(1) or job())
    with open(os.environ["LOG"], "a") as log:
        print(len(calls), file=log)
"""
CACHED = f"""{TESTS.partition("def test_step")[0]}
LOADING = [10**9]

@pytest.mark.parametrize("place", ["first", "second"])
def test_step(throughput, job, place):
    def step():
        mine.BYTES = LOADING.pop() if LOADING else 10**7
        return job()
    throughput(step)
"""
PLAIN = """
import os, pytest, torch

@pytest.mark.throughput
def test_plain(benchmark):
    assert benchmark(lambda: len(torch.ones(int(os.environ["SIZE"])))) > 0
"""


@pytest.fixture
def counted(repo):
    repo.write("test_it.py", TESTS)
    repo.write("mine.py", "BYTES = 10**7")
    commit_all(repo.path)
    return repo


def calls(tmp_path):
    return list(map(int, (tmp_path / "log").read_text().split()))


def test_a_grown_count_ends_a_timed_run_on_any_machine_without_a_replay(counted, tmp_path):
    counted.run("--raytrain-save", "--raytrain-machine=laptop")
    counted.write("mine.py", "BYTES = 10**8")
    done = counted.run("--raytrain-machine=runner")
    assert (done.status, done.result["verdict"], done.result["against"]) == (1, "regressed", None)
    assert "mm in Net at test_it.py:1: 100,000 → 1,000,000 bytes a row" in done.text
    assert calls(tmp_path)[1:] == [3]


def test_counts_are_saved_beside_the_rounds_and_then_hold_for_every_machine(counted, tmp_path):
    counted.run("--raytrain-save")
    timed = counted.baselines()
    counted.write("mine.py", "BYTES = 10**8")
    done = counted.run("--raytrain-counts", "-n", 2, f"--benchmark-json={tmp_path}/times.json")
    assert (done.result["verdict"], done.result["rows_per_s"]) == ("regressed", None)
    assert "cannot see a line that only got slower" in done.text
    assert calls(tmp_path)[1:] == [2]
    assert counted.run("--raytrain-counts", "--raytrain-save").result["saved"] == "saved"
    assert timed.items() < counted.baselines().items()
    assert counted.run("--raytrain-counts").result["verdict"] == "ok"
    assert calls(tmp_path)[-1] == 1
    assert counted.run("--raytrain-extend").result["saved"] == "extended"
    assert counted.run().result["verdict"] == "ok"


@pytest.mark.parametrize("options", [["--raytrain-counts"], []], ids=["untimed", "timed"])
def test_what_is_made_once_counts_for_no_test_whichever_runs_first(counted, options):
    counted.write("test_it.py", CACHED)
    saved = counted.run("--raytrain-save", *options)
    alone = counted.run("-k", "second", *options)
    assert alone.result["verdict"] == "ok"
    for result in (*saved.results, alone.result):
        assert result["counts"]["tensor_bytes"]["value"] == 1e5


@pytest.mark.parametrize("options", [["--raytrain-counts"], []], ids=["untimed", "timed"])
def test_a_ref_gives_the_counts(counted, tmp_path, options):
    counted.write("mine.py", "BYTES = 10**8")
    done = counted.run("--raytrain-against=HEAD", *options)
    assert (done.status, done.result["counts"]["tensor_bytes"]["baseline"]) == (1, 1e5)
    assert calls(tmp_path) == ([2, 2] if options else [3, 3])


def test_a_ref_passes_the_same_counts_and_needs_no_run_for_the_same_inputs(counted, tmp_path):
    assert counted.run("--raytrain-against=HEAD", "--raytrain-counts").result["verdict"] == "ok"
    counted.write("mine.py", "BYTES = 10_000_000")
    done = counted.run("--raytrain-against=HEAD", "--raytrain-counts")
    assert (done.status, done.result["verdict"], done.result["method"]) == (0, "ok", "counts")
    assert calls(tmp_path) == [1, 2, 2]


@pytest.mark.skipif(
    not hasattr(TorchDispatchMode, "ignore_compile_internals"), reason="this torch is not counted"
)
def test_a_plain_benchmark_is_counted(project):
    project.write("test_it.py", PLAIN)
    assert project.run("--raytrain-counts", "--raytrain-save", SIZE=10**6).status == 0
    assert "tensor_bytes went from 4,000,000 to 8,000,000" in project.run(SIZE=2 * 10**6).text


@pytest.mark.parametrize("option", ["--raytrain-extend", "--raytrain-rank", "--benchmark-disable"])
def test_what_needs_times_is_refused(project, option):
    done = project.run("--raytrain-counts", option)
    assert (done.status, "times nothing" in done.text) == (pytest.ExitCode.USAGE_ERROR, True)
