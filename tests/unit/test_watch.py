"""The kernel's report of what is opened."""

import py_compile
import subprocess
import sys
import time
from contextlib import closing

from builders import write_files

from pytest_raytrain.inputs.watch import OpenWatch, by_folder


def test_other_processes_are_seen_loading_modules_each_time(tmp_path):
    files = list(write_files(tmp_path, {"mine.py": b"", "unused.py": b""}).iterdir())
    code = f"import sys; sys.path += ['{tmp_path}']; import mine"
    with closing(OpenWatch(by_folder(files))) as watch:
        for _ in range(2):
            subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True)
            assert watch.take().files == {tmp_path / "mine.py"}
            for file in files:  # From now on, an import opens only the bytecode.
                py_compile.compile(file)
            watch.take()
            watch.watch_new_bytecode()


def test_a_flood_is_drained_or_else_reported(tmp_path):
    files = list(write_files(tmp_path, {"a": b"", "b": b""}).iterdir())
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:  # noqa: PTH123
        tenth = int(limit.read()) // 10

    def flood(pause_s):
        for _ in range(11):
            for number in range(tenth):
                files[number % 2].read_bytes()
            time.sleep(pause_s)

    write_files(tmp_path, {"late": b"", "unread": b""})
    with closing(OpenWatch(by_folder(tmp_path.iterdir()))) as watch:
        flood(0.1)
        (tmp_path / "late").read_bytes()
        opened = watch.take()
        assert (opened.lost_events, opened.files) == (False, {*files, tmp_path / "late"})
        with watch._lock:  # As where native code holds the GIL, and nothing drains the queue.
            flood(0)
        assert watch.take().lost_events
