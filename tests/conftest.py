import json
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import inner_pytest
import pytest
from builders import ONE
from hypothesis import settings

from pytest_raytrain.cluster.forking import ray_can_fork

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Each of these actors is a new process that imports Ray Data, and no test depends on them.
os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
os.environ.setdefault("RAY_DATA_PARQUET_FOOTER_NUM_ACTORS", "1")
# Transformers is not to contact its hub.
os.environ["HF_HUB_OFFLINE"] = "1"
STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))
PYTHONPATH = os.environ["PYTHONPATH"]
# Tests share a cluster, whose environment is fixed. So this file says when to fork every worker.
ALWAYS_FORK = Path(tempfile.gettempdir(), f"always-fork-{os.getpid()}")
os.environ["ALWAYS_FORK"] = str(ALWAYS_FORK)


def files(names):
    return [f"test_{name}" for name in names.split()]


# These go first, in this order, so that the workers of a parallel run end together.
SLOWEST = files("""
    against_ray run_command scripts two_hosts installed submitted lifetime unmetered_fits jobs
    steady_jobs forks host clusters end_to_end loaders gate_runs sides attach turns kills packages
    todays_files what_counts inputs worker_inputs against replay reports bisect command accepting
    saving_runs measuring_runs xdist plain_benchmarks stages ray_compat
""")
# These go last. CI has a time limit, and on a slow machine skips those that it has no time for.
LAST = files("""
    replay_ray hangs faults trainers profiles renames changing_nodes training_loop frameworks
    text_and_inference ray_recovery resuming
""")
# Users get forked workers only before a measured test's counted rounds. These files start many
# other workers, which would each import for seconds, so all their workers are forked.
ALWAYS_FORKED = files("""
    against_ray attach changing_nodes clusters console_examples counting faults frameworks gpus
    hangs host installed jobs lifetime loaders ray_compat ray_recovery renames resuming run_command
    scripts stages steady_jobs stores submitted suite table_jobs text_and_inference trainers
    training_data training_loop two_hosts unmetered_fits
""")
# These files assert the totals of several rounds that they measure in this process. The tests run
# beside each other, and a round that a neighbour disturbs would be missing from the totals.
EVERY_ROUND_COUNTS = files("""
    cuda frameworks jobs scripts stages steady_jobs text_and_inference training_loop unmetered_fits
""")


def pytest_runtest_setup(item):
    is_late = time.time() > float(os.environ.get("LAST_TESTS_UNTIL", "inf"))
    if is_late and item.path.stem in LAST:
        pytest.skip("CI has no time left for it on this machine")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"pytester", "pool", "_raytrain_pool"}.isdisjoint(item.fixturenames):
            item.add_marker("quick")
    order = {name: place for place, name in enumerate(SLOWEST)}
    order |= {name: place for place, name in enumerate(LAST, len(SLOWEST) + 1)}
    items.sort(key=lambda item: order.get(item.path.stem, len(SLOWEST)))


@pytest.fixture(autouse=True)
def _no_feature_is_lost(caplog):
    """For a user, a private API that has moved is a warning. Here it fails the test that met it."""
    yield
    records = [*caplog.get_records("setup"), *caplog.get_records("call"), *caplog.records]
    ours = [record for record in records if record.name.startswith("pytest_raytrain.ray_compat")]
    assert [record.getMessage() for record in ours if record.levelname == "WARNING"] == []


@pytest.fixture(autouse=True, scope="module")
def _always_forked(request):
    if request.path.stem in ALWAYS_FORKED and ray_can_fork():
        ALWAYS_FORK.touch()
    yield
    ALWAYS_FORK.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def _every_round_counts(request, monkeypatch):
    if request.path.stem in EVERY_ROUND_COUNTS and "throughput" in request.fixturenames:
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

    def __init__(self, pytester):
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
                status, text = inner_pytest.run(command[3:], timeout_s=900)
            else:
                done = self.pytester.run(*prefix, *command, timeout=900)
                status, text = int(done.ret), "\n".join(done.outlines + done.errlines)
        results = json.loads(report.read_text())["results"] if report.exists() else []
        return Finished(status, text, results)

    def baselines(self):
        return {path: path.read_bytes() for path in self.path.glob("baselines/**/*.json")}


@pytest.fixture
def project(pytester, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PYTEST_XDIST", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return Project(pytester)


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
