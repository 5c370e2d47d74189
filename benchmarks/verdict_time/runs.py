"""The runs that are timed. Each gets a fresh clone, whose plugin it uses."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.pytest_run import commit_all

_HEADLINE = ("perf_tests", "-k", "s3_parquet")
_HARMLESS_EDIT = "\nUNUSED = None\n"


class Timing(NamedTuple):
    seconds: float
    verdicts: dict[str, int]


def comparison(clone: Path) -> Timing:
    """Compares the seven headline cases after a harmless edit that reaches them all."""
    _edit(clone / "pytest_raytrain/workloads/transforms.py")
    return _timed(clone, clone, *_HEADLINE, "--raytrain-against=HEAD")


def replays(clone: Path) -> Timing:
    """Gates the same edit on a machine class without baselines."""
    _edit(clone / "pytest_raytrain/workloads/transforms.py")
    return _timed(clone, clone, *_HEADLINE, "--raytrain-machine=without-baselines")


def plain(clone: Path) -> Timing:
    """Compares a short plain benchmark side by side, after a harmless edit."""
    project = _project(clone)
    _edit(project / "test_cases.py")
    return _timed(clone, project, "-k", "test_plain", "--raytrain-against=HEAD")


def slow_start(clone: Path) -> Timing:
    """Saves a stream that takes a minute to give its first batch."""
    return _timed(clone, _project(clone), "-k", "test_slow_start", "--raytrain-save")


RUNS: dict[str, Callable[[Path], Timing]] = {
    run.__name__: run for run in (comparison, replays, plain, slow_start)
}


def _edit(file: Path) -> None:
    file.write_text(file.read_text() + _HARMLESS_EDIT)


def _project(clone: Path) -> Path:
    project = clone.with_name("project")
    project.mkdir()
    (project / "test_cases.py").write_text(Path(__file__).with_name("cases.py").read_text())
    (project / "pytest.ini").write_text("[pytest]\n")
    commit_all(project, "cases")
    return project


def _timed(clone: Path, directory: Path, *arguments: str) -> Timing:
    # An installed package has its bytecode, which a fresh clone lacks.
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", clone / "pytest_raytrain"], check=True
    )
    results = clone.with_name("results.json")
    command = [sys.executable, "-m", "pytest", *arguments, f"--raytrain-json={results}"]
    env = os.environ | {"PYTHONPATH": str(clone)}
    began = time.monotonic()
    done = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    seconds = time.monotonic() - began
    if done.returncode not in (0, 1) or not results.exists():
        sys.exit(done.stdout + done.stderr)
    print(done.stdout, file=sys.stderr)
    reported = json.loads(results.read_text())["results"]
    return Timing(round(seconds, 1), dict(Counter(result["verdict"] for result in reported)))
