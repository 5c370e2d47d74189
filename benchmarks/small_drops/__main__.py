"""python -m benchmarks.small_drops [unchanged slowed suite] [--budget SECONDS]

It prints a line for each comparison as that ends.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.pytest_run import commit_all


class Trial(NamedTuple):
    drop: float
    tolerance: float
    tests: int
    """The number of tests in one comparison, in which they share their launches."""
    comparisons: int


TRIALS = {
    "unchanged": Trial(drop=0.0, tolerance=0.03, tests=5, comparisons=4),
    "slowed": Trial(drop=0.05, tolerance=0.03, tests=5, comparisons=2),
    "suite": Trial(drop=0.04, tolerance=0.1, tests=12, comparisons=1),
}
RECORDINGS = Path("recordings/small_drops")
"""Each comparison's whole result file, to look into a verdict."""


def compare(trial: Trial, number: int, results: Path, budget_s: float | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cases, file = Path(__file__).with_name("cases.py").read_text(), Path(folder, "test_it.py")
        file.write_text(cases)
        file.with_name("pytest.ini").write_text("[pytest]\n")
        commit_all(file.parent, "cases")
        file.write_text(cases.replace("\nDROP = 0.0\n", f"\nDROP = {trial.drop}  # Edited.\n"))
        command = [sys.executable, "-m", "pytest", "--raytrain-against=HEAD"]
        command += [f"--raytrain-tolerance={trial.tolerance}", f"--raytrain-json={results}"]
        command += ["--raytrain-profile=never"]
        if budget_s:
            command.append(f"--raytrain-budget={budget_s * trial.tests}")
        env = os.environ | {"TESTS": str(trial.tests), "FIRST": str(number * trial.tests)}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    reported = json.loads(results.read_text())["results"] if done.returncode in (0, 1) else []
    if not reported or any(result["change"] is None for result in reported):
        sys.exit(done.stdout + done.stderr)


def summary(results: Path) -> str:
    content = json.loads(results.read_text())
    lines = []
    for entry in (*content["results"], content["overall"]):
        if entry:
            low, high = entry["interval"]
            figures = f"{entry['change']:+.1%} ({low:+.1%} to {high:+.1%})"
            how = f"{entry['baseline']['runs']} launches" if "baseline" in entry else "overall"
            lines.append(f"  {entry['verdict']} at {figures}, {how}")
    return "\n".join(lines)


parser = argparse.ArgumentParser(description="Whether a comparison sees small drops.")
parser.add_argument("trials", nargs="*", default=list(TRIALS), help=", ".join(TRIALS))
parser.add_argument("--budget", type=float, metavar="SECONDS", help="For each test.")
arguments = parser.parse_args()
RECORDINGS.mkdir(parents=True, exist_ok=True)
for name in arguments.trials:
    for number in range(TRIALS[name].comparisons):
        results, began = (RECORDINGS / f"{name}-{number}.json").resolve(), time.monotonic()
        compare(TRIALS[name], number, results, arguments.budget)
        seconds = (time.monotonic() - began) / TRIALS[name].tests
        print(f"{name}, {seconds:.0f} s a test:\n{summary(results)}", flush=True)
