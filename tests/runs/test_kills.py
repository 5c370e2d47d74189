"""A run that is killed keeps what it had measured, and leaves no process or copy behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from environments import commit_all, git
from test_command import result, write
from waiting import wait_for

# It leaves a mark and waits wherever WAITS_IN says: in a profile, or as a side.
WAITS = """
import os, pathlib, time, traceback, mine
def test_job(throughput, job, monkeypatch, request):
    monkeypatch.setenv("SECONDS_A_ROUND", str(mine.SECONDS))
    def work():
        frames = [frame.name for frame in traceback.extract_stack()]
        where = {"profile": "_take_profile" in frames, "side": request.config.option.raytrain_side}
        if where.get(os.environ.get("WAITS_IN")):
            pathlib.Path(os.environ["LOG"]).touch()
            time.sleep(600)
        return job()
    throughput(work)
"""


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def slowed(repo):
    repo.write("mine.py", "SECONDS = 1")
    repo.write("test_it.py", WAITS)
    commit_all(repo.path)
    repo.run("--raytrain-save")
    commit_all(repo.path)
    repo.write("mine.py", "SECONDS = 2")
    git(repo.path, "commit", "-am", "Slower\n\nRaytrain-Accept: malformed")
    return repo


@pytest.fixture
def start():
    """Runs a command until it waits. Afterwards nothing of it may be left."""
    started = []

    def start(command, waits_in):
        env = os.environ | {"WAITS_IN": waits_in, "TMPDIR": folder}
        process = psutil.Popen(command, env=env, stdout=subprocess.DEVNULL)
        assert wait_for(lambda: Path(os.environ["LOG"]).exists() or process.poll() is not None)
        started.extend([process, *process.children(recursive=True)])
        return process

    with tempfile.TemporaryDirectory(dir="/tmp", prefix="") as folder:
        start.leftovers = lambda: [*Path(folder).glob("raytrain-*/*"), *Path(folder).glob("side-*")]
        yield start
        try:
            assert wait_for(lambda: all(map(is_gone, started)))
        finally:
            for process in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.parametrize(
    ("waits_in", "ending", "options"),
    [
        ("profile", signal.SIGKILL, ["-n1"]),
        ("profile", signal.SIGTERM, []),
        ("side", signal.SIGKILL, []),
        ("profile", signal.SIGKILL, ["--raytrain-against=HEAD", "--raytrain-replay=always"]),
    ],
)
def test_a_finished_measurement_is_in_the_report(slowed, start, waits_in, ending, options):
    report = slowed.path / "result.json"
    report.unlink()
    profile = f"--raytrain-profile={'always' if waits_in == 'profile' else 'never'}"
    process = start(slowed.command(f"--raytrain-json={report}", profile, *options), waits_in)
    assert wait_for(lambda: "rows_per_s" in report.read_text())
    for target in [*(process.children() if "-n1" in options else ()), process][::-1]:
        target.send_signal(ending)
    process.wait()
    content = json.loads(report.read_text())
    (kept,) = content["results"]
    assert (content["complete"], kept["unfinished"], kept["rows_per_s"]) == (False, True, 50)


def test_a_suspended_side_ends_even_if_its_supervisor_is_killed(slowed, start):
    process = start(slowed.command("--raytrain-profile=never"), "side")
    assert psutil.STATUS_STOPPED in {child.status() for child in process.children(recursive=True)}
    supervisors = process.children()
    for target in (process, *supervisors):
        target.suspend()
    for target in (process, *supervisors):
        target.kill()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_bisect_leaves_no_copy_and_minds_no_trailer(slowed, start, ending):
    process = start([Path(sys.executable).with_name("raytrain"), "bisect", "HEAD~1"], "side")
    assert start.leftovers()
    process.send_signal(ending)
    process.wait()
    assert wait_for(lambda: not start.leftovers())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_history_leaves_no_worker(tmp_path, ending):
    write(tmp_path / "a.json", result(1.0))
    os.mkfifo(tmp_path / "b.json")  # Its reader waits forever.
    process = psutil.Popen([Path(sys.executable).with_name("raytrain"), "history", tmp_path])
    assert wait_for(process.children)
    workers = process.children()
    process.send_signal(ending)
    process.wait(60)
    assert wait_for(lambda: all(map(is_gone, workers)))
