"""python -m benchmarks.two_hosts [waits computes tasks]

Each stream is compared unchanged, and with half as much work again for each row. The true change is
taken from a save of each version by itself. $WORKER_CPUS sets the size of the worker.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.pytest_run import commit_all
from benchmarks.two_hosts import hosts

SOURCE = Path(__file__).with_name("work.py").read_text()
VERDICTS = {1.0: "ok", 1.5: "regressed"}
"""The right verdict for each cost of a row."""
MARGIN = 0.07


def timed_run(project: Path, *options: str) -> tuple[Any, float]:
    command = [*hosts.on_the_head(), sys.executable, "-m", "pytest", *hosts.OPTIONS, *options]
    command += ["--raytrain-profile=never", "--raytrain-json=result.json"]
    began = time.monotonic()
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if done.returncode > 1 or not (project / "result.json").exists():
        sys.exit(done.stdout + done.stderr)
    (result,) = json.loads((project / "result.json").read_text())["results"]
    return result, time.monotonic() - began


def main(project: Path) -> bool:
    (project / "test_work.py").write_text(SOURCE)
    (project / "pytest.ini").write_text("[pytest]\n")
    (project / ".gitignore").write_text("__pycache__\n*.json\n")
    commit_all(project, "Three streams")
    right = []
    for how in sys.argv[1:] or ("waits", "computes", "tasks"):
        rates = {}
        for cost, verdict in VERDICTS.items():
            edited = SOURCE.replace("COST = 1.0", f"COST = {cost}  # Edited.")
            (project / "test_work.py").write_text(edited)
            saved, alone_s = timed_run(project, "-k", how, "--raytrain-save")
            rates[cost] = saved["rows_per_s"]
            truth = rates[cost] / rates[1.0] - 1
            print(f"{how}: a save took {alone_s:.0f} s, at {rates[cost]:.0f} rows/s.", flush=True)
            result, seconds = timed_run(project, "-k", how, "--raytrain-against=HEAD")
            said = f"{result['verdict']} at {result['change']:+.1%} in {seconds:.0f} s"
            print(f"  {truth:+.1%}: {said}, by {result['method']}; {result['cause']}", flush=True)
            right.append(result["verdict"] == verdict and abs(result["change"] - truth) <= MARGIN)
    return all(right)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
