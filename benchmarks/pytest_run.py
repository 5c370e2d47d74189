"""A user's repo, and a pytest run in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from pytest_raytrain.process.git import git


def results_of(tests: Path, baselines: str, *options: str, **variables: str) -> list[Any]:
    """The benchmark ends, with pytest's output, if a test did not get as far as a verdict."""
    report = Path(baselines, "result.json")
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", str(tests), *options]
    command += [f"--raytrain-baselines={baselines}", f"--raytrain-json={report}"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    results: list[Any] = json.loads(report.read_text())["results"] if report.exists() else []
    if not results or any(result["verdict"] is None for result in results):
        sys.exit(done.stdout + done.stderr)
    return results


def commit_all(tree: Path, message: str) -> None:
    git(tree, "init")
    git(tree, "add", ".")
    git(tree, "-c", "user.name=benchmark", "-c", "user.email=", "commit", "-m", message)
