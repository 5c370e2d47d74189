"""The copy in which a script runs, and the places that it may write."""

import os
import subprocess
import sys

import pytest
from builders import write_files

from pytest_raytrain.process.service import python_module
from pytest_raytrain.sandbox import (
    confinement,
    copier,
    kept_runs,
    project_copy,
    server_guard,
    witness,
)
from pytest_raytrain.sandbox.places import Writable, granted
from pytest_raytrain.sandbox.project_copy import ProjectCopy


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr(copier, "_LARGEST_BYTES", 10)
    monkeypatch.setattr(project_copy, "MOST_FILES", 5)
    files = {"job.py": b"a long script", "data/small.csv": b"1", "data/large.bin": b"x" * 11}
    files |= {f"data/images/{number}.jpg": b"" for number in range(6)}
    files |= {"env/pyvenv.cfg": b"", ".git/HEAD": b"", "out/old.txt": b"real", "../tables/a": b"2"}
    folder = write_files(tmp_path / "home/shop", files)
    (folder / "inner").symlink_to(folder / "data/small.csv")
    (folder / "outer").symlink_to("../tables")
    return folder


def copy_of(shop, linked=()):
    copy = ProjectCopy(shop, shop.parents[1] / "run", [shop, shop / "job.py"], linked)
    copy.renew()
    return copy


def test_all_can_be_read_and_only_what_is_small_is_copied(shop):
    copy = copy_of(shop, [shop / "out"])
    assert sorted(str(file.relative_to(copy.top)) for file in copy.files) == [
        "data/small.csv",
        "job.py",
    ]
    for name in ("data/large.bin", "data/images", "env", ".git", "out", "outer", "../tables"):
        assert (copy.top / name).resolve() == (shop / name).resolve()
    assert (copy.top / "inner").resolve() == copy.top / "data/small.csv"


def test_a_working_folder_that_may_really_be_written_is_the_real_one(shop):
    copy = ProjectCopy(shop, shop.parents[1] / "run", [shop / "out"], [shop / "out", shop.parent])
    copy.renew()
    assert [copy.inside(shop / name) for name in ("out", "data")] == [
        shop / "out",
        copy.top / "data",
    ]


def test_a_new_run_has_the_same_files_in_the_same_working_folder(shop):
    copy = copy_of(shop)
    folder = copy.top.stat().st_ino
    write_files(copy.top, {"data/small.csv": b"changed", "new/file": b"", "../beside": b""})
    copy.renew()
    assert ((copy.top / "inner").read_text(), copy.top.stat().st_ino) == ("1", folder)
    assert not any((copy.top / name).exists() for name in ("new", "../beside"))


def test_only_what_was_written_is_kept_and_the_project_is_whole(shop):
    before = {path: path.is_file() and path.read_bytes() for path in shop.parent.rglob("*")}
    copy = copy_of(shop)
    write_files(copy.top, {"out/old.txt": b"fake", "data/new.csv": b"", "__pycache__/a.pyc": b""})
    assert copy.keep_only_what_was_written() == 2
    kept = sorted(path.name for path in copy.top.parent.rglob("*"))
    assert kept == ["data", "new.csv", "old.txt", "out", "shop"]
    assert {path: path.is_file() and path.read_bytes() for path in shop.parent.rglob("*")} == before


def test_the_last_runs_are_kept_and_one_that_is_going_on(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(kept_runs, "KEPT_RUNS", 2)
    stamps = iter(map(str, range(9)))
    monkeypatch.setattr(kept_runs.time, "strftime", lambda _: next(stamps))
    with kept_runs.folder_of_a_run() as running:
        for writes in (True, True, False, True):
            with kept_runs.folder_of_a_run() as folder:
                if writes:
                    (folder / "file").touch()
        folders = sorted(path.name[0] for path in running.parent.iterdir() if path.is_dir())
    assert folders == ["0", "2", "4"]


@pytest.mark.parametrize(
    ("allowed", "place", "is_allowed"),
    [
        ("s3://logs", "s3://logs/day/1", True),
        ("s3://logs/", "s3://logs", True),
        ("s3://logs", "s3://logs-2024/day", False),
        ("s3://logs/test", "s3://logs/test/../prod", False),
        ("s3://logs", "gs://logs/day", False),
        ("gs://logs", "gcs://logs/day", True),
        ("sql://", "sql://", True),
        ("sql://", "bigquery://", False),
        ("/", "s3://logs", False),
        ("/usr", "/usr/../etc", False),
        ("file:///usr", "/usr/new", True),
    ],
)
def test_a_place_allows_what_lies_under_it(allowed, place, is_allowed):
    assert Writable(granted(allowed), is_in_a_test=False).allows(place) == is_allowed


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("import sqlite3; sqlite3.connect('real/a.db').execute('create table t (x)')", "real/a.db"),
        ("import os; os.system('mkdir -p real/new/inner')", "real/new"),
        ("import os; os.system('rm real/file')", "real/file"),
        ("import os; open('own/a', 'w'); os.rename('own/a', 'real/file')", "real/file"),
        ("open('own/link', 'a')", "real/file"),
        (
            "import os; open('real/file'); os.makedirs('real', exist_ok=True); open('own/a', 'w')",
            "",
        ),
    ],
)
def test_a_refused_write_is_named_whoever_makes_it(tmp_path, require, code, path):
    require(confinement.landlock_version() and server_guard.can_guard(), "Landlock and seccomp")
    write_files(tmp_path, {"real/file": b"whole", "own/file": b""})
    (tmp_path / "own/link").symlink_to(tmp_path / "real/file")
    writable = Writable([str(tmp_path / "own"), "/dev"], is_in_a_test=False, log=f"{tmp_path}/log")
    confined = confinement.confined([sys.executable, "-c", code], writable.paths)
    command = python_module(witness.__name__, *confined)
    subprocess.run(command, cwd=tmp_path, env=os.environ | writable.variables, check=False)
    assert set(writable.refused()) == ({str(tmp_path / path)} if path else set())
    assert [file.read_text() for file in (tmp_path / "real").iterdir()] == ["whole"]
