"""The other side's files, what it may write, and what it is connected to."""

import os
import socket
import subprocess
import sys
import time
from importlib.metadata import version
from importlib.util import find_spec

import pytest
from builders import write_files
from environments import commit_all, git
from packaging.version import Version

from pytest_raytrain import RaytrainError
from pytest_raytrain.compare.trees.checkout import Code, write_copy
from pytest_raytrain.compare.trees.repository import Repository, files_in
from pytest_raytrain.inputs.counting import Entry
from pytest_raytrain.process.peers import outside_peer
from pytest_raytrain.results.provenance import provenance
from pytest_raytrain.sandbox import copier
from pytest_raytrain.sandbox.confinement import confined, landlock_version, usual_places


def copy_of(top, **fields):
    repository = Repository.around(top)
    write_copy(repository, Code(repository.commit_of("main"), **fields), top.with_name("copy"))
    return top.with_name("copy")


def test_a_copy_has_submodules_and_what_an_archive_leaves_out(tmp_path):
    for name in ("inner", "outer"):
        commit_all(
            write_files(tmp_path / name, {"a.py": b"old", ".gitattributes": b"* export-ignore"})
        )
    git(tmp_path / "outer", "submodule", "add", tmp_path / "inner", "vendor/inner")
    commit_all(tmp_path / "outer")
    (tmp_path / "outer/vendor/inner/a.py").write_text("new")
    copy = copy_of(tmp_path / "outer")
    assert {name for name in files_in(copy) if ".git" not in name} == {"a.py", "vendor/inner/a.py"}
    assert (copy / "vendor/inner/a.py").read_text() == "old"


@pytest.mark.parametrize("limit", ["_LARGEST_BYTES", "_TOTAL_BYTES"])
def test_what_git_ignores_is_copied_or_linked_and_the_commits_own_files_stay(
    tmp_path, monkeypatch, limit
):
    monkeypatch.setattr(copier, limit, 10)
    top = write_files(tmp_path / "repo", {"out/kept": b"old", "gone.py": b"", "a.py": b"old"})
    commit_all(top)
    git(top, "rm", "--cached", "out/kept")
    (top / ".git/info/exclude").write_text("out/\nbig/\n__pycache__")
    files = {"untracked.csv": b"2", "out/kept": b"new", "out/small": b"1"}
    write_files(top, files | {"big/data": bytes(11), "__pycache__/a.pyc": b"", "new.py": b""})
    (top / "a.py").chmod(0o755)
    (top / "a.py").write_text("edited")
    copy = copy_of(top, edits={"gone.py": None, "a.py": Entry(git(top, "hash-object", "a.py"))})
    assert os.access(copy / "a.py", os.X_OK)
    assert {name: (copy / name).read_bytes() for name in files_in(copy)} == {
        "untracked.csv": b"2",
        "a.py": b"edited",
        "out/kept": b"old",
        "out/small": b"1",
    }
    assert ((copy / "out/small").is_symlink(), (copy / "big").readlink()) == (False, top / "big")
    unlinked = write_copy(Repository(top), Code("main"), tmp_path / "other", may_link=False)
    assert not os.path.lexists(unlinked.tree / "big")


def test_a_repository_that_holds_the_plugin_compares_only_its_workloads(tmp_path):
    names = ["__init__.py", "gone/old.py", "workloads/ingest.py"]
    commit_all(
        write_files(tmp_path / "repo", {f"pytest_raytrain/{name}": b"old" for name in names})
    )
    plugin = copy_of(tmp_path / "repo") / "pytest_raytrain"
    assert [name for name in files_in(plugin) if (plugin / name).read_bytes() == b"old"] == names[
        2:
    ]
    assert (plugin / "compare/protocol.py").exists()


def test_an_environment_that_is_not_ignored_is_no_part_of_the_project(tmp_path):
    commit_all(write_files(tmp_path, {"mine.py": b""}))
    write_files(tmp_path, {"new.py": b"", "env/lib/python3.11/site-packages/ray/setup.py": b""})
    assert Repository.around(tmp_path).files() == ["mine.py", "new.py"]


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("mkdir own/a && echo >own/a/b && mv own/a/b own/c && rm -r own/*", True),
        ("echo new >real/granted", True),
        ("echo new >real/precious", False),
        ("rm real/precious", False),
        ("mv real/precious own/", False),
        ("touch real/new", False),
        ("ln -s ../real/precious own/link && echo new >own/link", False),
    ],
)
def test_a_confined_command_writes_only_where_it_may(tmp_path, require, command, allowed):
    require(landlock_version(), "Landlock")
    write_files(tmp_path, {"own/x": b"", "real/granted": b"", "real/precious": b"old"})
    writable = [tmp_path / "own", tmp_path / "real/granted", tmp_path / "absent"]
    done = subprocess.run(confined(["/bin/sh", "-c", command], writable), cwd=tmp_path)
    assert (done.returncode == 0, (tmp_path / "real/precious").read_text()) == (allowed, "old")


@pytest.mark.parametrize("variable", ["HOME", "TRITON_HOME", "TRITON_CACHE_DIR"])
def test_a_confined_command_can_cache_a_triton_kernel(tmp_path, require, monkeypatch, variable):
    require(landlock_version() >= 2 and find_spec("triton"), "Landlock and Triton")
    if variable == "TRITON_HOME" and Version(version("triton")) < Version("3.2"):
        pytest.skip("this Triton does not know the variable")
    monkeypatch.setenv(variable, str(tmp_path))
    program = "from triton.runtime import cache; cache.FileCacheManager('key').put('x', 'kernel')"
    subprocess.run(confined([sys.executable, "-c", program], usual_places()), check=True)
    assert [file.read_text() for file in tmp_path.rglob("key/kernel")] == ["x"]


WRITES = """
import os, time
from pytest_raytrain.sandbox.writes import WriteWatch
time.sleep(0.2)
watch = WriteWatch()
open("real/precious").close()
open("real/scores", "w").close()
for name in ("real", "fresh"):
    os.makedirs(name, exist_ok=True)
os.system("touch fresh/unseen")
print(*map(os.path.relpath, watch.written()))
"""


def test_a_folder_counts_as_written_only_if_it_holds_nothing_older(tmp_path):
    write_files(tmp_path, {"real/precious": b""})
    found = subprocess.check_output([sys.executable, "-c", WRITES], cwd=tmp_path, text=True)
    assert found.split() == ["fresh", "real/scores"]


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_peer_is_outside_unless_it_is_among_the_processes(family):
    address = ("127.0.0.1", 0) if family == socket.AF_INET else f"\0raytrain-{os.getpid()}"
    with socket.create_server(address, family=family) as server, socket.socket(family) as client:
        client.connect(server.getsockname())
        with server.accept()[0] as accepted:
            ends = [
                subprocess.Popen(["sleep", "60"], stdin=end, stdout=end, stderr=end)
                for end in (client, accepted)
            ]
    try:
        assert "another program" in outside_peer({ends[0].pid}, 0)
        assert outside_peer({end.pid for end in ends}, 0) is None
    finally:
        for end in ends:
            end.kill()
            end.wait()


# Its last thread frees the memory before it closes the files.
SLOW_TO_END = """
import threading, time
ballast = b"1" * 2**28
for _ in range(8):
    threading.Thread(target=time.sleep, args=[60]).start()
print(flush=True)
"""


def test_one_of_the_processes_that_is_ending_is_no_outside_peer():
    near, far = socket.socketpair()
    with near, far:
        staying = subprocess.Popen(["sleep", "60"], stdin=near, stdout=near, stderr=near)
        ending = subprocess.Popen(
            [sys.executable, "-c", SLOW_TO_END], stdin=far, stdout=subprocess.PIPE, stderr=far
        )
    with staying, ending:
        ending.stdout.readline()
        ending.kill()
        time.sleep(0.002)
        peer = outside_peer({staying.pid, ending.pid}, 0)
        staying.kill()
    assert peer is None


def test_a_partial_and_sparse_clone_fetches_once_and_only_what_it_would_check_out(
    tmp_path, monkeypatch
):
    names = [f"{folder}/{number}.py" for folder in ("ours", "theirs") for number in range(5)]
    for age in ("old", "new"):
        commit_all(
            write_files(tmp_path / "origin", {name: (age + name).encode() for name in names})
        )
    git(tmp_path / "origin", "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "--sparse", (tmp_path / "origin").as_uri(), "repo")
    git(tmp_path / "repo", "sparse-checkout", "set", "ours")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    Repository(tmp_path / "repo").export("main^", tmp_path / "copy")
    assert sorted(files_in(tmp_path / "copy")) == names[:5]
    assert (tmp_path / "copy/ours/1.py").read_text() == "oldours/1.py"
    assert (tmp_path / "trace").read_text().count("built-in: git fetch") == 1
    assert git(tmp_path / "repo", "status", "--porcelain") == ""


@pytest.mark.parametrize(("ours", "skips"), [(b"version https://git-lfs", "1"), (b"weights", "")])
def test_lfs_downloads_nothing_for_a_tree_that_has_only_pointers(tmp_path, ours, skips):
    top = write_files(tmp_path / "repo", {".gitattributes": b"*.pt filter=lfs", "a.pt": ours})
    commit_all(top)
    git(top, "config", "filter.lfs.smudge", "printf %%s $GIT_LFS_SKIP_SMUDGE")
    assert (copy_of(top) / "a.pt").read_text() == skips


def test_a_repository_that_git_refuses_is_named_with_gits_remedy(tmp_path, monkeypatch, caplog):
    commit_all(write_files(tmp_path, {"a.py": b""}))
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    remedy = f"git config --global --add safe.directory {tmp_path}"
    assert "commit" not in provenance(tmp_path, ())
    assert remedy in caplog.text
    with pytest.raises(RaytrainError, match=remedy):
        Repository.around(tmp_path)
