"""The kernel's report of what is opened."""

import py_compile
import subprocess
import sys
import time
from contextlib import closing

from builders import write_files

from pytest_raytrain.inputs.watch import OpenWatch


def test_other_processes_are_seen_loading_modules_and_libraries_each_time(tmp_path):
    names = ["project/mine.py", "project/unused.py", "site/library/__init__.py", "site/single.py"]
    write_files(tmp_path, dict.fromkeys([*names, "site/unused.py"], b""))
    project, site = tmp_path / "project", tmp_path / "site"
    code = f"import sys; sys.path += ['{project}', '{site}']; import mine, library, single"
    with closing(OpenWatch(list(project.iterdir()), [project], [site])) as watch:
        for _ in range(2):
            subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True)
            opened = watch.take()
            assert (opened.files, opened.modules) == ({project / "mine.py"}, {"library", "single"})
            for name in names:  # From now on, an import opens only the bytecode.
                py_compile.compile(tmp_path / name)
            watch.take()
            watch.renew()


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
    with closing(OpenWatch(list(tmp_path.iterdir()), [tmp_path], [])) as watch:
        with watch.draining():
            flood(0.1)
            (tmp_path / "late").read_bytes()
        opened = watch.take()
        assert (opened.lost_events, opened.files) == (False, {*files, tmp_path / "late"})
        flood(0)
        assert watch.take().lost_events
