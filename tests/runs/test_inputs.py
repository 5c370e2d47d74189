"""Which files and packages are a test's inputs, through real repositories and pytest runs."""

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

from pytest_raytrain.inputs.installed import Installed
from pytest_raytrain.sandbox.confinement import landlock_version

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
    results = done.results
    return {result["test"].partition("::test_")[2]: result["changed_inputs"] for result in results}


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
