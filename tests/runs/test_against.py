"""--raytrain-against, through real repositories, installs and pytest runs."""

import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from builders import ONE
from environments import commit_all, git

from pytest_raytrain.compare.protocol import VERSION
from pytest_raytrain.compare.trees.repository import files_in

TESTS = """
import os, pytest
import mine

def timing(monkeypatch, seconds):
    monkeypatch.setenv("SECONDS_A_ROUND", str(seconds))

def test_slowed(throughput, job, monkeypatch):
    timing(monkeypatch, mine.SECONDS)
    with open(os.environ["LOG"], "a") as log:
        print(mine.SECONDS, file=log)
    throughput(job)

def test_same(throughput, job): throughput(job)

def test_not_measured(): pass
"""


def verdicts(done):
    return {one["test"].partition("::test_")[2]: one["verdict"] for one in done.results}


def state(folder):
    """pytest-benchmark's `git describe` refreshes the index in any run, so read what it holds."""
    return git(folder, "ls-files", "--stage"), {
        name: ((folder / name).read_bytes(), (folder / name).stat().st_mtime_ns)
        for name in files_in(folder)
        if not re.search(r"__pycache__|^(std|result\.json|\.git/index)", name)
    }


def test_a_ref_and_the_working_tree_take_turns(repo, tmp_path):
    broken = "\ndef test_{}(throughput, job):\n    throughput(job)\n    assert {}\n"
    repo.write("mine.py", "SECONDS = 1")
    repo.write("requirements.txt", "ray==1")
    repo.write("test_unrelated.py", "import a_module_that_is_gone")
    known = TESTS.partition("def test_same")[0].partition("def test_slowed")[2]
    known = f"\n@pytest.mark.xfail(strict=True)\ndef test_known{known}"
    fixed = "\nclass TestFixed:\n    @pytest.mark.parametrize('n', {})\n"
    fixed += "    def test_fixed(self, throughput, job, n): throughput(job)\n"
    rest = broken.format("dies", 1) + broken.format("broken", 1) + fixed.format(1)
    repo.write("test_it.py", TESTS + known + rest)
    commit_all(repo.path)
    repo.write("mine.py", "SECONDS = 2")
    git(repo.path, "add", "mine.py")
    repo.write("requirements.txt", "ray==2")
    rest = broken.format("dies", "os._exit(7)") + broken.format("broken", "1 == 2")
    repo.write("test_it.py", TESTS + known + rest + fixed.format([1]))
    repo.write("test_new.py", "def test_new(throughput, job): throughput(job)")
    before = state(repo.path)

    reports = [f"--junitxml={tmp_path}/junit.xml", f"--benchmark-json={tmp_path}/rounds.json"]
    files = ["test_it.py", f"{repo.path}/test_new.py::test_new"]
    done = repo.run("--raytrain-against=main", "-n", "2", *reports, *files)
    assert (tmp_path / "log").read_text().split() == list("1212")
    expected = {"slowed": "regressed", "same": "ok", "known": "regressed", "new": "new"}
    expected |= dict.fromkeys(["dies", "broken", "fixed[1]"])
    assert (done.status, verdicts(done)) == (1, expected)
    assert "4 failed, 3 passed, 1 xfailed" in done.text
    by_name = dict(zip(verdicts(done), done.results, strict=True))
    slowed, dies, broken, fixed, new = map(
        by_name.get, ["slowed", "dies", "broken", "fixed[1]", "new"]
    )
    assert "During this test, pytest ended with status 7" in dies["failure"]
    assert (slowed["change"], slowed["baseline"]["runs"]) == (pytest.approx(-0.5), 1)
    assert slowed["against"]["commit"] == git(repo.path, "rev-parse", "--short=7", "HEAD")
    assert slowed["baseline"]["measurement"]["runs"][0]["commit"] == git(
        repo.path, "rev-parse", "HEAD"
    )
    assert (slowed["rules"]["side_by_side"], slowed["method"]) == (True, "rounds")
    assert "did not pass on main" in fixed["failure"]
    assert "assert 1 == 2" in broken["failure"]
    assert new["note"] == "main has no such test"
    assert "different requirements.txt, but both ran in this environment" in done.text
    assert "--raytrain-save" not in done.text
    assert len(list(ElementTree.parse(tmp_path / "junit.xml").iter("testcase"))) == 8
    assert len(json.loads((tmp_path / "rounds.json").read_text())["benchmarks"]) == 4
    assert state(repo.path) == before


HOOKS = """
def pytest_runtest_setup(item):
    if "other_gpu" in item.fixturenames or item.function.__name__ == "test_unwanted":
        pytest.skip("by the host")
"""
HABITS = """
import mine, os, pytest
now = [0.0]

@pytest.mark.throughput
@pytest.mark.benchmark(timer=lambda: now[0])
def test_plain(benchmark, job):
    benchmark.pedantic(lambda: now.insert(0, now[0] + mine.SECONDS), rounds=10)

def test_unwanted(throughput): pass

@pytest.mark.xfail(run=False)
def test_would_crash(throughput): open(os.environ["LOG"], "w").close()

@pytest.mark.xfail(raises=KeyError)
def test_known_error(throughput): raise KeyError
"""


def test_a_hosts_hooks_marks_and_plain_benchmarks_hold_in_a_comparison(repo, tmp_path):
    repo.write("conftest.py", (repo.path / "conftest.py").read_text() + HOOKS)
    repo.write("test_it.py", HABITS)
    repo.write("mine.py", "SECONDS = 1")
    commit_all(repo.path)
    repo.write("mine.py", "SECONDS = 2")
    done = repo.run("--raytrain-against=HEAD")
    assert [one["outcome"] for one in done.results] == ["skipped", "skipped", "failed", "skipped"]
    assert done.results[2]["change"] == pytest.approx(-0.5)
    assert not (tmp_path / "log").exists()


PATHS = """
import mine, os, pytest

@pytest.mark.parametrize("path", [__file__])
def test_path(throughput, job, monkeypatch, path):
    assert os.environ["PWD"] == os.getcwd()
    monkeypatch.setenv("SECONDS_A_ROUND", str(mine.SECONDS))
    throughput(job, work={"file": path})
"""


def test_paths_into_the_tree_are_the_same_on_both_sides_and_a_lost_test_is_named(repo):
    repo.write("test_it.py", PATHS)
    gone = repo.write("test_gone.py", ONE)
    repo.write("mine.py", "SECONDS = 1")
    commit_all(repo.path)
    repo.write("mine.py", "SECONDS = 3")
    gone.unlink()
    done = repo.run("--raytrain-against=HEAD", PWD=repo.path)
    assert (done.status, done.result["verdict"]) == (1, "regressed")
    assert "Only HEAD has test_gone.py::test_job" in done.text


def test_what_cannot_be_compared_says_what_to_do(repo, tmp_path, subtests):
    def refused(message, *options):
        with subtests.test(message):
            done = repo.run(*options)
            assert (done.status, message in done.text) == (pytest.ExitCode.USAGE_ERROR, True)

    refused("is not in a git repository", "--raytrain-against=main")
    repo.write("mine.py", "SECONDS = 1")
    pinned = f"import sys\nsys.path.insert(0, {str(repo.path)!r})\n"
    repo.write("test_it.py", pinned + TESTS)
    commit_all(repo.path)
    repo.write("mine.py", "SECONDS = 2")
    refused("imported mine from another checkout", "--raytrain-against=main")
    refused("no branch, tag or commit mian. Check", "--raytrain-against=mian")
    refused("there is no program", "--raytrain-against-python=nowhere")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    bare = f"--raytrain-against-python={tmp_path}/bare/bin/python"
    refused("No module named pytest\nThat environment needs this release of", bare)
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), "shallow")
    refused("fetch-depth: 0", "--raytrain-against=HEAD~1", tmp_path / "shallow")


def test_a_worktree_that_shares_another_checkouts_install_runs_its_own_code(repo, tmp_path):
    repo.write("test_it.py", TESTS.replace("import mine", "from firm import mine"))
    repo.write("lib/firm/mine.py", "SECONDS = 1")
    commit_all(repo.path)
    git(repo.path, "worktree", "add", tmp_path / "worktree")
    (tmp_path / "worktree/lib/firm/mine.py").write_text("SECONDS = 2")
    installed = f"{repo.path / 'lib'}:{os.environ['PYTHONPATH']}"
    options = ["--raytrain-against=HEAD", "-k", "slowed", tmp_path / "worktree"]
    assert repo.run(*options, PYTHONPATH=installed).result["change"] == pytest.approx(-0.5)


def test_a_side_with_another_release_of_the_plugin_is_refused(repo):
    older = "\nimport mine\nfrom pytest_raytrain.compare.protocol import Hello\n"
    older += "Hello.model_dump_json = lambda _: '{\"version\": %d}' % mine.SECONDS"
    repo.write("conftest.py", (repo.path / "conftest.py").read_text() + older)
    repo.write("test_it.py", ONE)
    repo.write("mine.py", "SECONDS = 1")
    commit_all(repo.path)
    repo.write("mine.py", f"SECONDS = {VERSION}")
    done = repo.run("--raytrain-against=HEAD")
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert "HEAD has another release of pytest-raytrain" in done.text


INTERRUPTS = """
import itertools, os, pathlib, signal, time
import mine
signal.signal(signal.SIGINT, signal.default_int_handler)
THE_RUN = pathlib.Path(os.environ["LOG"])
if not THE_RUN.exists():
    THE_RUN.write_text(str(os.getpid()))

def test_long(throughput, job):
    calls = itertools.count()
    def work():
        if next(calls) == 4:
            os.kill(int(THE_RUN.read_text()), signal.SIGINT)
            time.sleep(2)
        return job()
    throughput(work)
"""


@pytest.mark.parametrize("options", [[], ["--raytrain-against=HEAD"]], ids=["alone", "in turns"])
def test_an_interrupted_test_reports_the_rounds_that_it_has(repo, options):
    repo.write("test_it.py", INTERRUPTS)
    repo.write("mine.py", "")
    commit_all(repo.path)
    repo.write("mine.py", "EDITED = True")
    done = repo.run(*options)
    assert (done.status, done.result["unfinished"]) == (pytest.ExitCode.INTERRUPTED, True)
    assert (done.result["rows_per_s"], done.result["verdict"]) == (pytest.approx(100), None)
    assert "the run ended before the test did" in " ".join(done.text.split())
