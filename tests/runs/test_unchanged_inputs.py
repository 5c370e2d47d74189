"""A test whose inputs are unchanged needs no second run, and --raytrain-affected skips it."""

import os
import shutil

import pytest
from builders import write_files
from environments import commit_all, git
from test_against import verdicts
from test_inputs import changed, save_all, write_tests
from test_replay import LAPTOP, SLOWED, halved, save

from pytest_raytrain.sandbox.confinement import landlock_version


@pytest.fixture(autouse=True)
def _landlock(require):
    require(landlock_version(), "Landlock")


def test_the_baselines_inputs_need_no_second_run_in_any_copy(repo, tmp_path):
    save(repo, SLOWED, "SECONDS = 1\nROWS = 1")
    for name in ("README.md", "unused.py", "docs/unused.yaml", "test_other.py"):
        repo.write(name, "")
    commit_all(repo.path)
    git(tmp_path, "clone", "-c", "core.autocrlf=true", "--depth=1", repo.path.as_uri(), "shallow")
    assert b"\r\n" in (tmp_path / "shallow/mine.py").read_bytes()
    shutil.copytree(repo.path, tmp_path / "export", ignore=shutil.ignore_patterns(".git"))
    for folder in (repo.path, tmp_path / "shallow", tmp_path / "export"):
        done = repo.run("--raytrain-fail-on=new,inconclusive", folder, MACHINE=3)
        found = [done.result[name] for name in ("verdict", "method", "changed_inputs")]
        assert (done.status, found) == (0, ["ok", "inputs", []])
        assert "the files and pins are the baseline's, so no second run" in done.text
        assert "Nothing was compared" not in done.text
    stored = b"".join(repo.baselines().values()).decode()
    assert git(repo.path, "rev-parse", "HEAD:mine.py") in stored
    assert str(repo.path) not in stored


def test_with_the_baselines_inputs_only_a_drop_beyond_the_machine_fails(repo):
    save(repo, SLOWED)
    for machine in (1, 1.1):
        result = repo.run(LAPTOP, MACHINE=machine).result
        assert (result["verdict"], result["method"], result["cause"]) == ("ok", "stored", None)
    done = repo.run(LAPTOP, MACHINE=2)
    assert (halved(done), done.result["method"]) == (True, "stored")
    assert "the cause lies outside the code and the packages" in done.result["failure"]


def test_affected_starts_nothing_for_a_test_that_a_change_does_not_reach(repo, tmp_path):
    logged = "import os, {}", "open(os.environ['LOG'], 'a').write({!r})"
    write_tests(repo, {name: [part.format(name) for part in logged] for name in "ab"})
    write_files(repo.path, {"a.py": b"", "b.py": b"", "README.md": b""})
    save_all(repo)
    repo.write("README.md", "More words.")
    (tmp_path / "log").write_text("")
    done = repo.run("--raytrain-affected", "--raytrain-fail-on=new")
    assert (done.status, (tmp_path / "log").read_text()) == (0, "")
    assert "--raytrain-affected skipped 2 tests" in done.text
    assert "Nothing was compared" not in done.text
    repo.write("b.py", "# An edit.")
    repo.write("test_c.py", "def test_c(take): take(1)")
    assert verdicts(repo.run("--raytrain-affected", LAPTOP)) == {"a": None, "b": "ok", "c": "new"}
    assert (tmp_path / "log").read_text() == "b"
    # With its own new baseline, it still differs from the ref.
    assert repo.run("--raytrain-save", "--raytrain-affected", LAPTOP).status == 0
    found = verdicts(repo.run("--raytrain-affected", "--raytrain-against=HEAD"))
    assert found == {"a": None, "b": "ok", "c": "new"}


def test_against_a_ref_starts_the_other_side_only_for_a_test_that_reaches_a_difference(repo):
    sides = "print(os.getcwd(), file=open(os.environ['LOG'], 'a')) or 1"
    read = "int(open('docs/seconds.txt').read())"
    write_tests(repo, {"other": ("import os", sides), "read": ("", read)})
    repo.write("docs/seconds.txt", "1")
    commit_all(repo.path)
    repo.write("docs/seconds.txt", "2")
    done = repo.run("--raytrain-against=HEAD", "--raytrain-fail-on=new")
    assert verdicts(done) == {"other": "ok", "read": "regressed"}
    assert changed(done) == {"other": [], "read": ["docs/seconds.txt"]}
    assert done.results[0]["note"] == "it reaches nothing that differs from HEAD"
    with open(os.environ["LOG"]) as log:  # noqa: PTH123
        assert log.read().split() == [str(repo.path)]


OUTPUT = """
def test_check(take, throughput):
    take(1)
    throughput.check("sum", float(os.environ.get("SUM", 5)))
"""


def test_rows_and_checks_are_compared_with_another_machines_baseline(repo):
    save(repo, OUTPUT)
    assert repo.run(MACHINE=3).result["verdict"] == "ok"
    done = repo.run(SUM=0, ROWS=95)
    assert (done.status, done.result["verdict"], done.result["change"]) == (1, "changed", None)
    assert "  rows a round: 100 → 95\n  sum: 5 → 0" in done.result["failure"]


PINNED = """
import dataclasses, pytest
from pytest_raytrain import Suite

@dataclasses.dataclass(frozen=True)
class Case:
    pinned: bool
    def __str__(self): return "pinned" if self.pinned else "plain"

@pytest.mark.raytrain_suite(Suite(Case, small=[{"pinned": True}], without_cuda={"pinned": False}))
def test_case(throughput, job, case): throughput(job)
"""


def test_a_case_that_has_another_id_on_a_gpu_is_gated_by_its_baseline_without_one(repo):
    pretend = "\nfrom pytest_raytrain.cluster import shape\nshape.cuda_devices = lambda: ['A GPU']"
    repo.write("conftest.py", (repo.path / "conftest.py").read_text() + pretend)
    repo.write("test_it.py", PINNED)
    save_all(repo)
    result = repo.run("--gpu").result
    assert (result["test"], result["verdict"]) == ("test_it.py::test_case[pinned]", "ok")
