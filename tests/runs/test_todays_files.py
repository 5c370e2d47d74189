"""A side that used today's version of something that changed gives no `ok`."""

import py_compile
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from builders import write_files
from environments import commit_all
from test_replay import SLOWED, TESTS, halved, hide_landlock, save

from pytest_raytrain.compare.trees.checkout import Code, write_copy
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.compare.trees.todays_files import TodaysFiles, TodaysWatch
from pytest_raytrain.sandbox.confinement import landlock_version

AGAINST = "--raytrain-against=HEAD"
BUILD = "cc -shared -fPIC -o build/native.so native.c"
NATIVE = "import ctypes\nSECONDS = ctypes.CDLL('build/native.so').seconds()"


@pytest.fixture(autouse=True)
def _landlock(require):
    require(landlock_version(), "Landlock")


def commit(repo, mine, files):
    write_files(repo.path, {"test_it.py": (TESTS + SLOWED).encode(), "mine.py": mine.encode()})
    commit_all(write_files(repo.path, files))


def refused(done):
    assert (done.status, done.result["verdict"]) == (1, "inconclusive")
    return done.result["failure"]


def test_a_build_whose_sources_differ_is_compared_only_once_it_is_built_there(repo, require):
    require(shutil.which("cc"), "a C compiler")
    commit(repo, NATIVE, {"native.c": b"int seconds() { return 1; }", "build/log": b""})
    repo.write("native.c", "int seconds() { return 2; }")
    subprocess.run(BUILD.split(), check=True)
    failure = refused(repo.run(AGAINST))
    for part in ("today's build/native.so", "may be made from native.c", "Set raytrain_prepare"):
        assert part in failure
    assert "did not build it again" in refused(repo.run(AGAINST, "-o", "raytrain_prepare=true"))
    assert halved(repo.run(AGAINST, "-o", f"raytrain_prepare={BUILD}"))


FETCHED = "SECONDS = int(open('build/model').read()) * len(open('config.txt').readlines())"


def test_ignored_data_is_in_doubt_only_where_a_file_changed_that_the_test_does_not_read(repo):
    write_files(repo.path, {"model.dvc": b"1", "build/model": b"1", "config.txt": b"a"})
    save(repo, SLOWED, FETCHED)
    repo.write("config.txt", "harmless")
    assert repo.run().result["verdict"] == "ok"
    write_files(repo.path, {"model.dvc": b"2", "build/model": b"2"})
    assert "build/model, as git does not have it, and it may be made from model.dvc" in refused(
        repo.run()
    )
    assert halved(repo.run("-o", "raytrain_prepare=cp model.dvc build/model"))


def read_by_the_other_side(tmp_path, read, changed="schema.proto"):
    """Returns what is uncompared after that code has run in a copy."""
    top = write_files(tmp_path / "repo", {changed: b"1", ".gitignore": b"gen\n.store\ndata\n.env"})
    commit_all(top)
    write_files(top, dict.fromkeys(["gen/made.py", ".store/a", ".env", "data/b", changed], b"2"))
    (top / "data/linked").symlink_to(write_files(tmp_path, {"cache/c": b""}) / "cache/c")
    py_compile.compile(top / "gen/made.py")
    copy = write_copy(Repository(top), Code("HEAD"), tmp_path / "copy")
    files = TodaysFiles(
        top, copy, [changed], sources=[changed], pin_files=[], compiled=[], is_prepared=False
    )
    with closing(TodaysWatch(files)) as watch:
        subprocess.run([sys.executable, "-B", "-S", "-c", read], cwd=copy.tree, check=True)
        watch.blame_the_other_side()
        return list(watch.uncompared())


@pytest.mark.parametrize(
    ("read", "uncompared"),
    [
        ("import gen.made", ["gen/made.py"]),
        ("open('.store/a')", [".store/a"]),
        ("open('data/linked')", ["data/linked"]),
        ("open('.env'); open('data/output', 'w').write('a'); open('data/output')", []),
        ("open('data/b'); open('schema.proto')", []),
        (
            "import os; [open(name) for name in ['data/b', *filter(os.path.isfile, os.listdir())]]",
            ["data/b"],
        ),
    ],
    ids=["generated", "hidden", "linked", "settings-and-output", "source-too", "every-file"],
)
def test_what_git_does_not_have_is_noticed_wherever_it_lies(tmp_path, read, uncompared):
    assert read_by_the_other_side(tmp_path, read) == uncompared


def test_a_command_that_fails_says_why_and_changes_nothing_in_the_working_tree(repo):
    commit(repo, "SECONDS = 1", {"build/model": b"today's"})
    repo.write("mine.py", "SECONDS = 2")
    done = repo.run(AGAINST, "-o", f"raytrain_prepare=echo old >{repo.path}/build/model")
    assert (done.status, (repo.path / "build/model").read_text()) == (4, "today's")
    assert "raytrain_prepare ended with status 2" in done.text
    assert "Permission denied" in done.text
    done = repo.run(AGAINST, "-o", "raytrain_prepare=sleep 60", "--raytrain-timeout=0.5")
    assert "raytrain_prepare did not end in 0.5 s" in done.text


def test_a_changed_file_that_is_opened_by_its_absolute_path_is_never_ok(repo):
    path = repo.path / "config.txt"
    mine = f"SECONDS = int(open('{path}').read())"
    commit(repo, mine, {"config.txt": b"1"})
    repo.write("config.txt", "2")
    assert "config.txt, as the other side opened it in the working tree" in refused(
        repo.run(AGAINST)
    )


def test_a_variable_with_a_path_leads_each_side_to_its_own_file_also_through_a_link(repo):
    (repo.path / "config").symlink_to("fast")
    mine = "import os\nSECONDS = int(open(os.environ['CONFIG']).read())"
    commit(repo, mine, {"fast": b"1", "slow": b"2"})
    (repo.path / "config").unlink()
    (repo.path / "config").symlink_to("slow")
    assert halved(repo.run(AGAINST, CONFIG=repo.path / "config"))


def test_nor_is_a_changed_script_that_the_test_runs_by_its_absolute_path(repo):
    test = (
        f"\ndef test_it(take): take(__import__('runpy').run_path('{repo.path}/job.py')['SECONDS'])"
    )
    commit(repo, "", {"job.py": b"SECONDS = 1", "test_it.py": (TESTS + test).encode()})
    repo.write("job.py", "SECONDS = 2")
    assert "job.py, as the other side opened it" in refused(repo.run(AGAINST))


def test_nor_is_one_that_another_process_runs_while_the_tests_are_collected(repo):
    run_it = f"subprocess.check_output([sys.executable, '-S', '{repo.path}/job.py'])"
    commit(repo, f"import subprocess, sys\nSECONDS = int({run_it})", {"job.py": b"print(1)"})
    repo.write("job.py", "print(2)")
    assert "job.py, as the other side opened it" in refused(repo.run(AGAINST))


PREPARED = """
def test_it(throughput, job, monkeypatch):
    with open(os.environ["LOG"], "w") as file:
        file.write(str(mine.SECONDS))
    def work():
        monkeypatch.setenv("SECONDS_A_ROUND", open(os.environ["LOG"]).read())
        return job()
    throughput(work)
"""


def test_without_landlock_no_side_reads_what_the_other_has_just_written(repo):
    hide_landlock(repo)
    commit(repo, "SECONDS = 1", {"test_it.py": (TESTS + PREPARED).encode()})
    repo.write("mine.py", "SECONDS = 2")
    done = repo.run(AGAINST)
    assert (halved(done), done.result["method"]) == (True, "runs")
    assert "lacks Landlock" in done.result["note"]
