"""Whatever a script does to the user's files is undone."""

import errno
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from os import remove
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import xgboost
from builders import write_files
from safetensors.torch import save_file

from pytest_raytrain.ray_compat.file_changes import hearing_file_changes
from pytest_raytrain.scripts.undoing import undone_afterwards

FILES = {"model.pt": b"trained", "runs/1/weights": b"first", "runs/log.txt": b"a line\n"}


@pytest.fixture
def real(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(write_files(tmp_path / "real", FILES))
    Path("latest").symlink_to("model.pt")
    Path("empty").mkdir()
    return tmp_path / "real"


def state(folder):
    def of(path):
        if path.is_symlink():
            return path.readlink()
        return (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else "folder"

    return {path: of(path) for path in folder.rglob("*")}


def save_atomically():
    for text in ("one", "two"):
        Path("draft").write_text(text)
        Path("draft").replace("model.pt")


def start_afresh():
    shutil.rmtree("runs")
    write_files(Path("runs"), {"1/weights": b"junk", "2/weights": b"junk"})


def rotate():
    shutil.rmtree("runs.old", ignore_errors=True)
    Path("runs").rename("runs.old")
    write_files(Path("runs"), {"log.txt": b"junk"})


def back_up_and_discard():
    Path("backup").mkdir(exist_ok=True)
    shutil.move("runs", "backup")
    shutil.rmtree("backup")
    Path("runs").mkdir()


def move_from_another_disk():
    Path("../scratch/draft").write_text("junk")
    plain = os.rename

    def refused(*names):
        with mock.patch.object(plain, "plain", side_effect=OSError(errno.EXDEV, "")):
            plain(*names)

    with mock.patch("os.rename", refused):
        shutil.move("../scratch/draft", "model.pt")


def relink():
    Path("latest").unlink()
    Path("latest").symlink_to("runs")


def back_up_to_scratch():
    shutil.move("model.pt", "../scratch/backup")
    Path("model.pt").write_text("junk")
    Path("../scratch/backup").write_text("more junk")


def discard_through_a_new_folder():
    Path("runs").rename(folder := tempfile.mkdtemp(dir="."))
    shutil.rmtree(folder)
    Path("runs").mkdir()


def write_through_a_hard_link():
    Path("last.pt").unlink(missing_ok=True)
    os.link("model.pt", "last.pt")
    Path("last.pt").write_text("junk")


def pack():
    with tarfile.open("model.pt", "w") as archive:
        archive.add("runs")


def write_partitions():
    for folder in ("runs", "table"):
        pd.DataFrame({"id": [1], "day": [2]}).to_parquet(folder, partition_cols=["day"])


def use_a_temporary_folder():
    with tempfile.TemporaryDirectory(dir=".") as folder:
        torch.save(1, f"{folder}/weights")
    Path("done").touch()


CHANGES = {
    "truncates": lambda: open("model.pt", "w").close(),  # noqa: PTH123
    "appends": lambda: os.write(os.open("runs/log.txt", os.O_WRONLY | os.O_APPEND), b"junk"),
    "through a link": lambda: Path("latest").write_text("garbage"),
    "copies over": lambda: shutil.copy2("runs/log.txt", "model.pt"),
    "removes": lambda: Path("model.pt").unlink(missing_ok=True),
    "removes a folder": lambda: shutil.rmtree("empty", ignore_errors=True),
    "numpy": lambda: np.save("runs/new.npy", [1]),
    "torch": lambda: torch.save(1, "model.pt"),
    "pandas": lambda: pd.DataFrame({"id": [1]}).to_parquet("model.pt"),
    "xgboost": lambda: xgboost.train({}, xgboost.DMatrix([[1]], [1]), 1).save_model("runs/1.json"),
    "safetensors": lambda: save_file({"weights": torch.ones(1)}, "model.pt"),
    "imported by name": lambda: remove("model.pt") or Path("model.pt").touch(),  # noqa: PTH107
    "parquet": lambda: pq.write_table(pa.table({"id": [1]}), "model.pt"),
    **{
        change.__name__: change
        for change in (
            *(save_atomically, start_afresh, rotate, back_up_and_discard, move_from_another_disk),
            *(relink, use_a_temporary_folder, back_up_to_scratch, discard_through_a_new_folder),
            *(write_through_a_hard_link, pack, write_partitions),
        )
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_undone_however_often_it_was_made(real, change):
    before = state(real)
    with undone_afterwards([real.with_name("scratch")]) as log:
        for _ in range(3):
            with hearing_file_changes(log):
                CHANGES[change]()
        assert state(real) != before
    assert state(real) == before
    assert list(real.with_name("cache").iterdir()) == []


def test_scratch_files_stay_and_a_file_left_open_is_written_no_more(real):
    before, output = state(real), real.with_name("scratch") / "out"
    with undone_afterwards([output.parent]) as log, hearing_file_changes(log):
        output.write_text("kept")
        handler, heard_open = logging.FileHandler("runs/log.txt", "w"), open
    handler.emit(logging.makeLogRecord({"msg": "from a later test"}))
    os.fsync(handler.stream.fileno())
    handler.close()
    assert (state(real), output.read_text()) == (before, "kept")
    assert pickle.loads(pickle.dumps(heard_open)) is open


KILLED = """
import os, signal
from pytest_raytrain.ray_compat.file_changes import hearing_file_changes
from pytest_raytrain.scripts.undoing import undone_afterwards
with undone_afterwards([]) as log, hearing_file_changes(log):
    import pyarrow as pa
    from pyarrow.feather import write_feather
    write_feather(pa.table({"id": [1]}), "model.pt")
    os.killpg(0, signal.SIGKILL)
"""


def test_a_kill_loses_nothing_and_a_library_that_is_imported_later_is_heard(real):
    before = state(real)
    done = subprocess.run([sys.executable, "-c", KILLED], start_new_session=True)
    assert done.returncode == -signal.SIGKILL
    deadline = time.monotonic() + 60
    while any(real.with_name("cache").iterdir()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert state(real) == before
