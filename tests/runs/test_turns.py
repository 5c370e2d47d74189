"""Two sides that stay alive and take turns, in real pytest runs."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from builders import rounds_of
from environments import commit_all
from test_lifetime import alive, wait_for

from pytest_raytrain.compare.suspension import Suspension, start_clock
from pytest_raytrain.process import pauses
from pytest_raytrain.process.service import supervised


def compared(repo, tests, before, now, *options):
    repo.write("test_it.py", tests)
    repo.write("mine.py", before)
    commit_all(repo.path)
    repo.write("mine.py", now)
    done = repo.run("--raytrain-against=HEAD", *options)
    return {one["test"].partition("::test_")[2]: one for one in done.results}


# The readings are fixed, so that the method does not depend on what else this machine is doing.
WORK = """
import mine, os, psutil, pytest, time
from pytest_raytrain.model.measurement import Reading
from pytest_raytrain.measure import instruments
from pytest_raytrain.measure.instruments import probe
from pytest_raytrain.process.clock import monotonic

pytestmark = pytest.mark.throughput(min_rounds=5, max_rounds=5)

@pytest.fixture
def cores(monkeypatch):
    def cores(own):
        found = Reading(probes={}, cpus=1.0, own=own, busiest=own, others=0.0, steal=0.0)
        for name in ("stop", "restart"):
            monkeypatch.setattr(probe.LocalProbe, name, lambda *_: instruments.Readings(found))
    return cores

def compute(seconds):
    end = monotonic() + seconds
    while monotonic() < end:
        pass

def test_call(throughput, cores):
    cores(1.0)
    with open(os.environ["LOG"], "a") as log:
        print(os.getpid(), file=log)
    def job():
        began = time.monotonic()
        compute(0.6 * mine.FACTOR)
        # On a noisy machine the sides are launched again.
        alive = filter(psutil.pid_exists, map(int, open(os.environ["LOG"])))
        (other,) = set(alive) - {os.getpid()}
        # On a busy machine, a process gets the core to act on its signal only after a moment.
        states = (time.sleep(0.01 * n) or psutil.Process(other).status() for n in range(8))
        assert psutil.STATUS_STOPPED in states
        throughput.record("wall", time.monotonic() - began)
        throughput.record("wall_s", time.monotonic() - began, "s")
        return 100
    throughput(job)

def batches(work):
    while True:
        work(0.05 * mine.FACTOR)
        yield [0] * 10

def test_stream(throughput, cores):
    cores(1.0)
    throughput.stream(lambda: batches(compute))

def test_waiting_stream(throughput, cores):
    cores(1.0 / mine.FACTOR)
    throughput.stream(lambda: batches(time.sleep))

def test_plain(benchmark, cores):
    cores(1.0)
    benchmark(compute, 0.05 * mine.FACTOR)
"""


def test_computing_takes_turns_in_slices_and_waiting_in_whole_rounds(repo):
    found = compared(repo, WORK, "FACTOR = 1", "FACTOR = 2")
    methods = {"call": "slices", "stream": "slices", "waiting_stream": "rounds", "plain": "slices"}
    assert {name: one["method"] for name, one in found.items()} == methods
    for result in found.values():
        assert (result["verdict"], result["change"]) == ("regressed", pytest.approx(-0.5, abs=0.1))
    call = found["call"]
    whole = [one for one in rounds_of(call) if not one["sliced"]]
    assert (call["rounds"], call["seconds"]) == (len(whole), sum(one["seconds"] for one in whole))
    for one in rounds_of(call):
        assert (one["samples"]["wall"][0] > one["seconds"] + 0.3) == one["sliced"]
        assert ("wall_s" in one["samples"]) != one["sliced"]


OWN_TIME = """
import sys, time
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.watchdog import deadline

began, overdue = monotonic(), deadline(3, "It")
print(flush=True)
input()
print(monotonic() - began, overdue())
"""


def test_a_suspended_sides_clock_and_deadlines_stand_still(tmp_path):
    start_clock(tmp_path / "pauses")
    command = supervised([sys.executable, "-c", OWN_TIME], [tmp_path])
    env = os.environ | {pauses.VARIABLE: str(tmp_path / "pauses")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as side:
        side.stdout.readline()
        suspension = Suspension(side.pid, tmp_path / "pauses")
        suspension.suspend()
        time.sleep(3.5)
        suspension.resume()
        seconds, overdue = side.communicate("\n")[0].split()
    assert (0 < float(seconds) < 3, overdue) == (True, "None")


def test_a_time_limit_counts_only_a_sides_own_time(repo):
    tests = """
    import mine, pytest, time

    @pytest.mark.timeout(mine.LIMIT)
    def test_job(throughput, job):
        throughput(job)
        time.sleep(mine.SLEEP)
    """
    repo.without.remove("timeout")
    found = compared(repo, tests, "LIMIT, SLEEP = 60, 5", "LIMIT, SLEEP = 4, 0")["job"]
    assert (found["verdict"], found["method"]) == ("ok", "rounds")
    repo.write("mine.py", "LIMIT, SLEEP = 1, 600")
    assert "Timeout" in repo.run("--raytrain-against=HEAD").result["failure"]


APART = """
import mine, os, pytest, socket, sys, time, types

@pytest.fixture
def take(throughput, job, monkeypatch):
    monkeypatch.setenv("SECONDS_A_ROUND", str(mine.SECONDS))
    return lambda: throughput(job)

def test_port(take):
    with socket.create_server(("127.0.0.1", int(os.environ["PORT"]))):
        take()

def test_server(take):
    with socket.create_connection(("127.0.0.1", int(os.environ["SERVER"]))):
        take()

def test_fixed_path(take):
    open(os.environ["OUT"] + "/data", "w").close()
    take()

def test_together(take): take()
"""


def test_what_two_live_sides_would_share_is_compared_in_whole_runs(repo, monkeypatch, outside):
    monkeypatch.setenv("OUT", str(outside))
    with socket.create_server(("127.0.0.1", 0)) as free:
        monkeypatch.setenv("PORT", str(free.getsockname()[1]))
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("SERVER", str(server.getsockname()[1]))
        found = compared(repo, APART, "SECONDS = 1", "SECONDS = 2")
    assert {one["verdict"] for one in found.values()} == {"regressed"}
    assert found.pop("together")["method"] == "rounds"
    reasons = {
        "port": "it failed on the working tree while both sides were alive ([Errno 98] Address",
        "server": "HEAD is connected to another program, at port",
        "fixed_path": "it failed on HEAD while both sides were alive ([Errno 13] Permission",
    }
    for name, result in found.items():
        assert (result["method"], result["baseline"]["runs"]) == ("runs", 2)
        assert f"compared in whole runs, as {reasons[name]}" in result["note"]


NO_MEMORY = """
from pytest_raytrain.compare import side_process
side_process.memory_available = lambda: 0 if os.path.exists(os.environ["LOG"]) else 2**60
"""
LOCKED = """
import fcntl
from pytest_raytrain.compare import session
session._LEAST_SETUP_S = 1

@pytest.fixture(autouse=True, scope="session")
def lock():
    with open(os.environ["LOG"], "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
"""


@pytest.mark.parametrize(
    ("conftest", "reason"),
    [(NO_MEMORY, "do not fit in memory"), (LOCKED, "the working tree got no further")],
    ids=["memory", "lock"],
)
def test_sides_that_cannot_both_be_alive_take_whole_runs(repo, conftest, reason):
    repo.write("conftest.py", (repo.path / "conftest.py").read_text() + conftest)
    tests = APART.partition("def test_port")[0]
    tests += "def test_job(take): open(os.environ['LOG'], 'a'); time.sleep(0.3); take()"
    found = compared(repo, tests, "SECONDS = 1", "SECONDS = 2")["job"]
    assert (found["method"], found["change"]) == ("runs", pytest.approx(-0.5))
    assert reason in found["note"]


HANGS = """
import os, pytest, subprocess, time

@pytest.fixture
def child():
    yield subprocess.Popen(["sleep", "600"], start_new_session=True)
    open(f"{os.environ['LOG']}-torn-down-{os.getpid()}", "w").close()

def test_job(throughput, job, child):
    with open(os.environ["LOG"], "a") as log:
        print(os.getpid(), os.getppid(), child.pid, os.getcwd(), file=log)
    while len(open(os.environ["LOG"]).readlines()) == 2 and not os.path.exists(os.environ["GO"]):
        time.sleep(0.1)
    throughput(job)
"""


@pytest.mark.parametrize(
    ("whom", "how"),
    [
        ("pytest", signal.SIGINT),
        ("pytest", signal.SIGTERM),
        ("pytest", signal.SIGKILL),
        ("suspended side", signal.SIGKILL),
        ("its supervisor", signal.SIGKILL),
    ],
)
def test_nothing_is_left_suspended_or_running(repo, tmp_path, monkeypatch, whom, how):
    monkeypatch.setenv("GO", str(tmp_path / "go"))
    repo.write("test_it.py", HANGS)
    commit_all(repo.path)
    log = tmp_path / "log"
    with subprocess.Popen(
        repo.command("--raytrain-against=HEAD", "--raytrain-replay=always"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as outer:
        assert wait_for(lambda: log.exists() and log.read_text().count("\n") == 2)
        (side, supervisor, child, copy), _ = map(str.split, log.read_text().splitlines())
        assert psutil.Process(int(child)).status() == psutil.STATUS_STOPPED
        every = [one.pid for one in psutil.Process(outer.pid).children(recursive=True)]
        targets = {"pytest": outer.pid, "suspended side": side, "its supervisor": supervisor}
        os.kill(int(targets[whom]), how)
        if whom != "pytest":
            (tmp_path / "go").touch()
    assert wait_for(lambda: not any(map(alive, every)), 60)
    assert wait_for(lambda: not Path(copy).parents[1].exists(), 60)
    if whom == "pytest":
        assert len(list(tmp_path.glob("log-torn-down-*"))) == 2
    else:
        assert outer.returncode == 0


CHECKED = """
import mine, pytest

@pytest.mark.throughput(max_rounds=3)
def test_output(throughput, job):
    throughput(job)
    throughput.check("mean", mine.MEAN)

def test_erratic(throughput):
    values = iter(range(99))
    throughput(lambda: throughput.check("mean", next(values)) or 1)
"""


def test_an_output_that_is_checked_after_the_rounds_is_compared_side_by_side(repo):
    found = compared(repo, CHECKED, "MEAN = 0.5", "MEAN = 0.0")
    assert (found["output"]["verdict"], found["output"]["outcome"]) == ("changed", "failed")
    assert "mean: 0.5 → 0" in found["output"]["failure"]
    assert "The check mean was 0 and then 1 in this run" in found["erratic"]["failure"]
