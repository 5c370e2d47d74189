"""What a test's inputs are, and what they decide, through real repositories and pytest runs."""

import json
import os
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from builders import write_files
from environments import commit_all, git
from test_against import verdicts
from test_replay import LAPTOP, SLOWED, halved, save

from pytest_raytrain.process.confinement import landlock_version

TAKE = """
@pytest.fixture
def take(throughput, job, monkeypatch):
    def take(seconds):
        monkeypatch.setenv("SECONDS_A_ROUND", str(seconds * float(os.environ.get("MACHINE", 1))))
        throughput(job)
    return take
"""


@pytest.fixture(autouse=True)
def _landlock(require):
    require(landlock_version(), "Landlock")


def write_tests(repo, bodies):
    """Each in a file of its own."""
    repo.write("conftest.py", (repo.path / "conftest.py").read_text() + TAKE)
    for name, (head, seconds) in bodies.items():
        repo.write(f"test_{name}.py", f"{head}\ndef test_{name}(take): take({seconds})")


def save_all(repo, *options):
    commit_all(repo.path)
    assert repo.run("--raytrain-save", LAPTOP, *options).status == 0
    commit_all(repo.path)


def changed(done):
    return {one["test"].partition("::test_")[2]: one["changed_inputs"] for one in done.results}


def compile_library(path, seconds):
    source = f"int seconds(void) {{ return {seconds}; }}"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-o", path, "-"]
    subprocess.run(command, input=source, text=True, check=True)


LOADER = """
import importlib, torch.utils.data
def load(_): return importlib.import_module("in_" + "loader").SECONDS
def loaded(): return next(iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=load)))
"""
KINDS = {
    "yaml": ("import yaml", "yaml.safe_load(open('conf/step.yaml'))['seconds']"),
    "parquet": ("import pyarrow.parquet as pq", "pq.read_table('rows.parquet').num_rows"),
    "compiled": ("import ctypes", "ctypes.CDLL('./native.so').seconds()"),
    "glob": ("import glob", "len(glob.glob('data/*.csv'))"),
    "loader": (LOADER, "loaded()"),
    "same": ("import mine", "mine.SECONDS"),
}


def test_a_drop_is_caught_through_each_kind_of_input_and_reaches_no_other_test(repo, require):
    require(shutil.which("cc"), "a C compiler")

    def write_inputs(seconds):
        repo.write("conf/step.yaml", f"seconds: {seconds}")
        pq.write_table(pa.table({"id": range(seconds)}), repo.path / "rows.parquet")
        compile_library(repo.path / "native.so", seconds)
        repo.write(f"data/{seconds}.csv", "")
        repo.write("in_loader.py", f"SECONDS = {seconds}")

    write_tests(repo, KINDS)
    repo.write("mine.py", "SECONDS = 1")
    write_inputs(1)
    save_all(repo)
    write_inputs(2)
    done = repo.run(MACHINE=3)
    assert changed(done) == {
        "yaml": ["conf/step.yaml"],
        "parquet": ["rows.parquet"],
        "compiled": ["native.so"],
        "glob": ["data/2.csv"],
        "loader": ["in_loader.py"],
        "same": [],
    }
    assert verdicts(done) == dict.fromkeys(KINDS, "regressed") | {"same": "ok"}
    assert "  changed   conf/step.yaml\n" in done.results[-1]["failure"]
    assert "For 5 tests, the baseline's code ran" in done.text
    affected = repo.run("--raytrain-affected", "--raytrain-replay=never")
    assert "5 passed, 1 skipped" in affected.text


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
        assert "the files and packages are the baseline's, so no second run" in done.text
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


CACHED = "import functools\n@functools.cache\ndef read(): return int(open('cached.txt').read())"
FIXTURE = """
@pytest.fixture(scope="session")
def shared(): return int(open("shared.txt").read())
"""
BY_NAME = "import importlib", "importlib.import_module('na' + 'med').SECONDS"


def test_what_an_earlier_test_loaded_for_a_later_one_counts_whichever_tests_run(repo):
    shared = "import pytest\npytestmark = pytest.mark.usefixtures('shared')"
    pairs = {
        "cache": [("import cached", "cached.read()")] * 2,
        "fixture": [(shared, "1")] * 2,
        "import": [("import settings", "settings.SECONDS")] * 2,
        "name": [("import named", "named.SECONDS"), BY_NAME],
    }
    write_tests(repo, {f"{kind}{n}": pair[n] for kind, pair in pairs.items() for n in (0, 1)})
    repo.write("conftest.py", (repo.path / "conftest.py").read_text() + FIXTURE)
    repo.write("cached.py", CACHED)
    repo.write("settings.py", "SECONDS = int(open('imported.txt').read())")
    files = {"cached.txt": "", "shared.txt": "", "imported.txt": "", "named.py": "SECONDS = "}
    for name, head in files.items():
        repo.write(name, f"{head}1")
    save_all(repo)
    later = [f"test_{kind}1.py" for kind in pairs]
    assert list(changed(repo.run(*later)).values()) == [[]] * 4
    assert repo.run("--raytrain-save", LAPTOP, "test_import0.py", "test_cache0.py").status == 0
    assert list(changed(repo.run("-n", "2")).values()) == [[]] * 8
    for name, head in files.items():
        repo.write(name, f"{head}2")
    done = repo.run("--raytrain-replay=never", "--raytrain-affected", *later)
    assert list(changed(done).values()) == [[name] for name in files]


def test_a_file_that_appears_counts_and_one_that_the_test_writes_does_not(repo):
    probe = "2 if os.path.exists('slow.cfg') and open('slow.cfg') else 1"
    output = "open('out.txt', 'w').write(os.urandom(4).hex()) and len(open('out.txt').read())"
    write_tests(repo, {"probe": ("import os", probe), "output": ("import os", output)})
    commit_all(repo.path)
    repo.write("out.txt", "of an earlier run")
    assert repo.run("--raytrain-save", LAPTOP).status == 0
    repo.write("slow.cfg", "")
    done = repo.run()
    assert changed(done) == {"probe": ["slow.cfg"], "output": []}
    assert verdicts(done) == {"probe": "regressed", "output": "ok"}


def test_another_target_of_a_link_and_a_new_conftest_are_changes(repo):
    write_tests(repo, {"link": ("", "int(open('current/seconds').read())")})
    repo.write("inner/test_inner.py", "def test_inner(take): take(1)")
    write_files(repo.path, {"one/seconds": b"1", "two/seconds": b"2"})
    (repo.path / "current").symlink_to("one")
    save_all(repo)
    (repo.path / "current").unlink()
    (repo.path / "current").symlink_to("two")
    repo.write("inner/conftest.py", "")
    done = repo.run("--raytrain-affected")
    assert changed(done) == {"link": ["current", "two/seconds"], "inner": ["inner/conftest.py"]}
    assert verdicts(done) == {"link": "regressed", "inner": "ok"}


def test_a_build_that_git_ignores_is_an_input_that_no_replay_can_clear(repo, require):
    require(shutil.which("cc"), "a C compiler")
    with (repo.path / ".gitignore").open("a") as ignored:
        ignored.write("\n_version.py\n.env\n")
    seconds = "ctypes.CDLL('build/native.so').seconds() + len(open('.env').read())"
    write_tests(repo, {"built": ("import ctypes, _version", seconds)})
    write_files(repo.path, {"build/log": b"", ".env": b"", "_version.py": b"V = 1"})
    compile_library(repo.path / "build/native.so", 1)
    save_all(repo)
    assert b".env" not in b"".join(repo.baselines().values())
    repo.write("_version.py", "V = 2")
    compile_library(repo.path / "build/native.so", 2)
    done = repo.run()
    assert (done.status, done.result["changed_inputs"]) == (1, ["build/native.so"])
    assert "cannot have its own build/native.so, as git ignores" in done.result["failure"]


def test_a_sibling_package_is_known_by_its_code(repo, outside):
    path = f"{outside}:{os.environ['PYTHONPATH']}"
    write_files(outside, {"sibling/__init__.py": b"SECONDS = 1"})
    save(repo, SLOWED, "from sibling import SECONDS", PYTHONPATH=path)
    write_files(outside, {"sibling/__init__.py": b"SECONDS = 2.0"})
    done = repo.run(PYTHONPATH=path)
    assert (done.status, done.result["changed_inputs"][0].split()[0]) == (1, "sibling")
    assert "so no index is asked for it" in done.result["failure"]


def test_after_a_squash_a_replay_runs_the_recorded_files_and_not_that_commits(repo):
    repo.write("other.py", "SECONDS = 1")
    repo.write("README.md", "")
    commit_all(repo.path)
    git(repo.path, "switch", "--create", "feature")
    save(repo, SLOWED, "from other import SECONDS")
    git(repo.path, "switch", "main")
    repo.write("other.py", "SECONDS = 2")
    commit_all(repo.path)
    git(repo.path, "merge", "--squash", "feature")
    commit_all(repo.path)
    git(repo.path, "branch", "-D", "feature")
    git(repo.path, "reflog", "expire", "--expire=now", "--all")
    git(repo.path, "gc", "--prune=now")
    done = repo.run()
    assert (halved(done), done.result["changed_inputs"]) == (True, ["other.py"])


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
    read = "int(open('seconds.txt').read())"
    write_tests(repo, {"same": ("import os", sides), "read": ("", read)})
    repo.write("seconds.txt", "1")
    commit_all(repo.path)
    repo.write("seconds.txt", "2")
    done = repo.run("--raytrain-against=HEAD", "--raytrain-fail-on=new")
    assert verdicts(done) == {"same": "ok", "read": "regressed"}
    assert changed(done) == {"same": [], "read": ["seconds.txt"]}
    assert done.results[0]["note"] == "it reaches nothing that differs from HEAD"
    with open(os.environ["LOG"]) as log:  # noqa: PTH123
        assert log.read().split() == [str(repo.path)]


def test_a_baseline_without_inputs_is_replayed_and_an_extension_brings_them(repo):
    save(repo, SLOWED)
    (path,) = repo.baselines()
    content = json.loads(path.read_text())
    del content["measurement"]["runs"][0]["inputs"]
    path.write_text(json.dumps(content))
    result = repo.run("--raytrain-affected").result
    assert (result["verdict"], result["method"], result["changed_inputs"]) == ("ok", "rounds", None)
    assert repo.run("--raytrain-extend", LAPTOP).status == 0
    runs = json.loads(path.read_text())["measurement"]["runs"]
    assert ["inputs" in run for run in runs] == [False, True]


def test_a_file_that_is_edited_during_a_save_leaves_the_inputs_unknown(repo):
    edits = "\ndef test_edits(take):\n    take(1)\n    open('mine.py', 'a').write('#')"
    repo.write("mine.py", "")
    write_tests(repo, {"edits": ("import mine", "1")})
    repo.write("test_edits.py", f"import mine{edits}")
    result = repo.run("--raytrain-save").result
    assert "its inputs are unknown, as mine.py was written during the run" in result["note"]
    assert result["measurement"]["runs"][0]["inputs"] is None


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
