"""What a test's inputs are, and what they decide, through real repositories and pytest runs."""

import json
import os
import re
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from builders import write_files
from environments import commit_all, git
from test_against import verdicts
from test_replay import LAPTOP, SLOWED, halved, save

from pytest_raytrain.inputs.installed import Installed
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


def test_a_drop_is_caught_through_each_kind_of_input_and_fails_no_other_test(repo, require):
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
    repo.write("in_loader.py", "SECONDS = 2")
    # No import explains that module, so it counts for each test that ran once it was loaded.
    later = ["loader", "parquet", "same", "yaml"]
    affected = verdicts(repo.run("--raytrain-affected", "--raytrain-replay=never"))
    assert [name for name, verdict in affected.items() if verdict] == later
    write_inputs(2)
    commit_all(repo.path)
    done = repo.run(MACHINE=3)
    always = ["conf/step.yaml", "data/2.csv", "native.so", "rows.parquet"]
    with_module = dict.fromkeys(later, sorted([*always, "in_loader.py"]))
    assert changed(done) == dict.fromkeys(KINDS, always) | with_module
    assert verdicts(done) == dict.fromkeys(KINDS, "regressed") | {"same": "ok"}
    assert f"  changed   {'; '.join(always)}\n" in done.results[0]["failure"]
    assert "For 6 tests, the baseline's code ran" in done.text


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
    always = ["cached.txt", "imported.txt", "shared.txt"]
    assert list(changed(done).values()) == [*[always] * 3, sorted([*always, "named.py"])]


def test_a_file_counts_once_git_tracks_it_and_a_save_names_one_that_it_does_not(repo):
    probe = "2 if os.path.exists('slow.cfg') and open('slow.cfg') else len(open('notes').read())"
    output = "open('out.txt', 'w').write(os.urandom(4).hex()) and len(open('out.txt').read())"
    write_tests(repo, {"probe": ("import os", probe), "output": ("import os", output)})
    commit_all(repo.path)
    write_files(repo.path, {"out.txt": b"of an earlier run", "notes": b"1"})
    saved = repo.run("--raytrain-save", LAPTOP)
    assert "git does not track notes, so no change there counts" in saved.results[1]["note"]
    assert b"notes" not in b"".join(repo.baselines().values())
    repo.write("slow.cfg", "")
    assert changed(repo.run()) == {"probe": [], "output": []}
    git(repo.path, "add", "slow.cfg")
    assert verdicts(repo.run("test_probe.py")) == {"probe": "regressed"}


def test_another_target_of_a_link_and_a_new_conftest_are_changes(repo, outside):
    write_tests(repo, {"link": ("", "int(open('current/seconds').read())")})
    repo.write("inner/test_inner.py", "def test_inner(take): take(1)")
    write_files(outside, {"one/seconds": b"1", "two/seconds": b"2"})
    (repo.path / "current").symlink_to(outside / "one")
    save_all(repo)
    (repo.path / "current").unlink()
    (repo.path / "current").symlink_to(outside / "two")
    repo.write("inner/conftest.py", "")
    done = repo.run("--raytrain-affected")
    assert changed(done) == {"link": ["current"], "inner": ["current", "inner/conftest.py"]}
    assert verdicts(done) == {"link": "regressed", "inner": "ok"}


def test_nothing_that_git_ignores_is_recorded_and_what_it_imports_counts(repo, require):
    require(shutil.which("cc"), "a C compiler")
    with (repo.path / ".gitignore").open("a") as ignored:
        ignored.write("\nlocal_settings.py\n")
    seconds = "ctypes.CDLL('build/native.so').seconds()"
    write_tests(repo, {"built": ("import ctypes, local_settings", seconds)})
    files = {"local_settings.py": b"import base\nPASSWORD = 'a'", "base.py": b"", "build/log": b""}
    write_files(repo.path, files | {"test_unit.py": b"import base\ndef test_unit(): pass"})
    compile_library(repo.path / "build/native.so", 1)
    save_all(repo)
    (stored,) = map(json.loads, repo.baselines().values())
    names = stored["measurement"]["runs"][0]["inputs"]["files"].keys()
    assert names == {"base.py", "conftest.py", "pytest.ini", "test_built.py"}
    repo.write("local_settings.py", "import base\nPASSWORD = 'another'")
    compile_library(repo.path / "build/native.so", "2 - 1 /* Another build. */")
    done = repo.run()
    assert (done.status, done.result["method"]) == (0, "inputs")


def test_a_sibling_package_is_the_machines_and_only_its_own_rounds_can_fail_it(repo, outside):
    path = f"{outside}:{os.environ['PYTHONPATH']}"
    write_files(outside, {"sibling/__init__.py": b"SECONDS = 1"})
    by_name = "import importlib\nSECONDS = importlib.import_module('sib' + 'ling').SECONDS"
    save(repo, SLOWED, by_name, PYTHONPATH=path)
    write_files(outside, {"sibling/__init__.py": b"SECONDS = 2.0"})
    done = repo.run(PYTHONPATH=path)
    assert (done.result["verdict"], done.result["other_packages"][0][:7]) == ("ok", "sibling")
    done = repo.run(LAPTOP, "--raytrain-affected", PYTHONPATH=path)
    assert (halved(done), "  packages  sibling local " in done.result["failure"]) == (True, True)


def test_the_version_of_a_module_outside_git_tells_nothing_of_its_content(outside, monkeypatch):
    monkeypatch.syspath_prepend(outside)
    versions = set()
    for password in ("summer", "winter"):
        (outside / "credentials.py").write_text(f"PASSWORD = '{password}'")
        os.utime(outside / "credentials.py", (0, 0))
        versions.add(Installed().version("credentials"))
    assert (len(versions), None in versions) == (1, False)


def squash(repo):
    git(repo.path, "switch", "main")
    git(repo.path, "merge", "--squash", "feature")
    commit_all(repo.path)
    git(repo.path, "branch", "-D", "feature")
    git(repo.path, "reflog", "expire", "--expire=now", "--all")
    git(repo.path, "gc", "--prune=now")


def test_where_a_squash_loses_the_code_its_commit_stands_in_and_the_result_says_so(repo):
    commit_all(repo.path)
    git(repo.path, "switch", "--create", "feature")
    save(repo, SLOWED, "SECONDS = 1  # A tpyo.")
    repo.write("mine.py", "SECONDS = 1  # A typo.")
    commit_all(repo.path)
    squash(repo)
    remark = f"so commit {git(repo.path, 'rev-parse', '--short=7', 'HEAD')} stands for it"
    for options, verdict in (([], "ok"), (["--raytrain-affected"], None)):
        done = repo.run(*options)
        assert (done.status, done.result["verdict"], done.result["against"]) == (0, verdict, None)
        assert remark in " ".join(done.text.split())
    # Where stored rounds can judge the test, a stand-in is no reason to skip it.
    assert repo.run("--raytrain-affected", LAPTOP).result["method"] == "stored"
    repo.write("mine.py", "SECONDS = 2")
    done = repo.run()
    assert (halved(done), remark in done.result["failure"]) == (True, True)


def test_after_a_squash_a_replay_runs_the_recorded_files_and_not_that_commits(repo):
    repo.write("other.py", "SECONDS = 1")
    repo.write("README.md", "")
    commit_all(repo.path)
    git(repo.path, "switch", "--create", "feature")
    save(repo, SLOWED, "from other import SECONDS")
    git(repo.path, "switch", "main")
    repo.write("other.py", "SECONDS = 2")
    commit_all(repo.path)
    squash(repo)
    done = repo.run()
    assert (halved(done), done.result["changed_inputs"]) == (True, ["other.py"])
    assert "stands for it" not in done.text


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


def test_a_baseline_without_a_digest_clears_only_what_git_shows_to_be_unchanged(repo, tmp_path):
    repo.write("run.sh", "WORKERS=4")
    save(repo, SLOWED)
    (path,) = repo.baselines()
    content = json.loads(path.read_text())
    inputs = content["measurement"]["runs"][0]["inputs"]
    # Release 0.3 wrote these in place of the digest.
    del inputs["other_files"]
    inputs |= {"listed": {"conf/": []}, "files": inputs["files"] | {"build/native.so": "a" * 40}}
    path.write_text(json.dumps(content))
    commit_all(repo.path)
    options = ["--raytrain-affected", "--raytrain-replay=never"]
    write_files(repo.path, {"build/native.so": b"Built again."})
    for machine in ([], [LAPTOP]):
        assert repo.run(*options, *machine).result["outcome"] == "skipped"
    repo.write("run.sh", "WORKERS=1")
    commit_all(repo.path)
    assert repo.run(*options).result["changed_inputs"] == ["run.sh"]
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), "shallow")
    assert repo.run(*options, tmp_path / "shallow").result["verdict"] == "new"
    assert repo.run("--raytrain-extend", LAPTOP).status == 0
    assert json.loads(path.read_text())["measurement"]["runs"][0]["inputs"] == inputs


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


FLOOD = """
def test_flood():
    for number in range(40_000):
        open(("conftest.py", "pytest.ini")[number % 2]).close()
"""


def test_a_unit_test_that_opens_many_files_leaves_the_inputs_known(repo):
    save(repo, FLOOD + SLOWED)
    assert repo.run().result["method"] == "inputs"


def test_a_run_that_measures_nothing_has_git_look_at_no_file(repo, tmp_path):
    save(repo, SLOWED + "def test_unit(): pass")
    done = repo.run("-k", "unit", GIT_TRACE=tmp_path / "trace")
    listings = re.findall(
        r"built-in: git (ls-files|status|hash-object)(.*)", (tmp_path / "trace").read_text()
    )
    assert (done.status, listings) == (0, [("ls-files", " -z --recurse-submodules")])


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
