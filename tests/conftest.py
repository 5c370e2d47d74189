import json
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from builders import ONE
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from startup import fork_server

from pytest_raytrain.cluster.forking import ray_can_fork

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules are loaded, so the examples would depend
# on the tests that a worker ran before.
providers._get_local_constants = lambda: providers._local_constants

# Each of these actors is a new process that imports Ray Data, and no test depends on them.
os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
os.environ.setdefault("RAY_DATA_PARQUET_FOOTER_NUM_ACTORS", "1")
# Transformers is not to contact its hub.
os.environ["HF_HUB_OFFLINE"] = "1"
STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))
os.environ.setdefault("ALWAYS_FORK", "1" if ray_can_fork() else "0")
PYTHONPATH = os.environ["PYTHONPATH"]

# These go first, so that the workers of a parallel run end together.
SLOWEST = [
    "against_ray",
    "run_command",
    "scripts",
    "two_hosts",
    "installed",
    "submitted",
    "lifetime",
]
SLOWEST += [
    "unmetered_fits",
    "jobs",
    "steady_jobs",
    "forks",
]
SLOWEST += ["host", "clusters", "end_to_end", "loaders", "gate_runs", "sides", "attach"]
SLOWEST += [
    "turns",
    "kills",
    "packages",
    "todays_files",
    "what_counts",
    "inputs",
    "worker_inputs",
    "against",
    "replay",
    "reports",
    "bisect",
    "command",
    "accepting",
    "saving_runs",
    "measuring_runs",
    "xdist",
    "plain_benchmarks",
    "stages",
    "ray_compat",
]
# These go last. CI has a time limit, and on a slow machine skips those that it has no time for.
LAST = ["replay_ray", "hangs", "faults", "trainers", "profiles", "renames", "changing_nodes"]
LAST += ["training_loop", "frameworks", "text_and_inference", "ray_recovery", "resuming"]


def pytest_runtest_setup(item):
    is_late = time.time() > float(os.environ.get("LAST_TESTS_UNTIL", "inf"))
    if is_late and item.path.stem.removeprefix("test_") in LAST:
        pytest.skip("CI has no time left for it on this machine")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"pytester", "pool", "_raytrain_pool"}.isdisjoint(item.fixturenames):
            item.add_marker("quick")
    order = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
    order |= {f"test_{name}": place for place, name in enumerate(LAST, len(SLOWEST) + 1)}
    items.sort(key=lambda item: order.get(item.path.stem, len(SLOWEST)))


@pytest.fixture(autouse=True)
def _no_feature_is_lost(caplog):
    """For a user, a private API that has moved is a warning. Here it fails the test that met it."""
    yield
    records = [*caplog.get_records("setup"), *caplog.get_records("call"), *caplog.records]
    ours = [one for one in records if one.name.startswith("pytest_raytrain.ray_compat")]
    assert [one.getMessage() for one in ours if one.levelname == "WARNING"] == []


@pytest.fixture(autouse=True)
def _every_round_counts(request, monkeypatch):
    """Our tests run beside each other, and a disturbed round would be missing from the totals."""
    if "throughput" in request.fixturenames:
        monkeypatch.setattr("pytest_raytrain.model.readings.is_disturbed", lambda _: False)


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: needs neither a cluster nor an inner pytest.")
    # Our own measured tests assert no speed, so the others need not wait for them.
    no_lock = mock.patch(
        "pytest_raytrain.plugin.runtest_hooks.machine_lock", return_value=nullcontext()
    )
    no_lock.start()
    config.add_cleanup(no_lock.stop)


# Rounds that take exactly as long as a test says, and so on no real machine.
VIRTUAL_TIME = """
import gc, os, pytest
from pytest_raytrain.measure import batches, instruments
from pytest_raytrain.measure.instruments import probe

@pytest.fixture
def job(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(gc, "collect", lambda: 0)
    for name in ("__init__", "start", "close"):
        monkeypatch.setattr(probe.LocalProbe, name, lambda self, **_: None)
    monkeypatch.setattr(probe.LocalProbe, "stop", lambda *_: instruments.Readings())
    monkeypatch.setattr(batches, "monotonic", lambda: now[0])
    def job():
        now[0] += float(os.environ.get("SECONDS_A_ROUND", 1))
        return int(os.environ.get("ROWS", 100))
    return job
"""


# A profile would add seconds to every failure. The tests of profiles ask for one.
UNPROFILED = ["--raytrain-profile=never"]


@dataclass
class Finished:
    status: int
    text: str
    results: list

    @property
    def result(self):
        (only,) = self.results
        return only


class Project:
    """A user's repo, in which pytest runs as a process of its own."""

    def __init__(self, pytester, forks):
        self._forks = forks
        self.pytester = pytester
        self.path = pytester.path
        self.python = sys.executable
        # These only come with the project's own tools, and slow every start.
        self.without = [
            "anyio",
            "check",
            "huggingface_hub",
            "hypothesispytest",
            "cacheprovider",
            "pytest_cov",
            "timeout",
            "random_order",
        ]
        self.write("pytest.ini", "[pytest]\n")
        self.write("conftest.py", VIRTUAL_TIME)

    def write(self, name, text):
        stem, extension = name.rsplit(".", 1)
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        # Python would take an edit of the same length, within the same second, for the cached code.
        for cached in (self.path / name).parent.glob(f"__pycache__/{Path(stem).name}.*"):
            cached.unlink()
        return self.pytester.makefile("." + extension, **{stem: text})

    def command(self, *args):
        plugins = [f"-pno:{name}" for name in self.without]
        return [str(self.python), "-m", "pytest", *plugins, *map(str, args)]

    def run(self, *args, prefix=(), process=False, **env):
        """With `process` it starts Python afresh, and is not forked from a warm one."""
        report = self.path / "result.json"
        report.unlink(missing_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {"COLUMNS": 100, **env}.items():
                patch.setenv(name, str(value))
            command = self.command(f"--raytrain-json={report}", *UNPROFILED, *args)
            is_usual = self.python == sys.executable and os.environ["PYTHONPATH"] == PYTHONPATH
            if is_usual and not (prefix or process):
                status, text = self._forked(command[3:])
            else:
                done = self.pytester.run(*prefix, *command, timeout=900)
                status, text = int(done.ret), "\n".join(done.outlines + done.errlines)
        results = json.loads(report.read_text())["results"] if report.exists() else []
        return Finished(status, text, results)

    def _forked(self, arguments):
        with (
            fork_server.connect(self._forks) as connection,
            tempfile.TemporaryFile() as output,
            open(os.devnull) as nothing,  # noqa: PTH123
        ):
            files = [nothing.fileno(), output.fileno(), output.fileno()]
            try:
                status = fork_server.run(connection, arguments, files, timeout_s=900)
            finally:
                output.seek(0)
                print(text := output.read().decode())
        return status, text

    def baselines(self):
        return {path: path.read_bytes() for path in self.path.glob("baselines/**/*.json")}


@pytest.fixture(scope="session")
def forks():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield f"{folder}/forks"


@pytest.fixture
def project(pytester, monkeypatch, forks):
    for name in [name for name in os.environ if name.startswith(("PYTEST_XDIST", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return Project(pytester, forks)


@pytest.fixture
def saved(project):
    project.write("test_it.py", ONE)
    assert project.run("--raytrain-save").result["saved"] == "saved"
    return project


@pytest.fixture
def repo(project, tmp_path, monkeypatch):
    """To be committed, for a comparison. Its tests note in a log which code they ran."""
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    # Both sides of a comparison may write in the user's cache.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ignored = ["__pycache__/", "*.egg-info/", "build/", "/result.json", "/std*", "/runpytest*"]
    (project.path / ".gitignore").write_text("\n".join(ignored))
    return project


@pytest.fixture
def outside(tmp_path_factory):
    """A folder of the user's that is neither in the repo nor in the cache."""
    return tmp_path_factory.mktemp("outside")


@pytest.fixture(scope="session")
def require():
    """A missing tool skips a test on a laptop, and fails it in CI."""

    def require(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return require
