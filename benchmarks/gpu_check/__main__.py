"""python -m benchmarks.gpu_check [--mock-gpu] [--seconds 450] [--out FOLDER]

The most important step comes first. Each has its log and its results in the folder as it goes, and
a line in `summary.txt` as it ends. The command exits with 1 unless every step passed.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_TEARDOWN_S = 15


class Step(NamedTuple):
    name: str
    share: float
    """It gets this part of the time, and whatever the steps before it have left over."""
    arguments: list[str]


def steps(gpu: str, out: Path) -> list[Step]:
    def pytest(name: str, share: float, *arguments: str) -> Step:
        options = ["-v", "-rfEs", gpu, f"--raytrain-json={out / name}.json"]
        return Step(name, share, ["pytest", *arguments, *options])

    first_cases = ["-p", "benchmarks.gpu_check.first_cases", "--benchmark-disable"]
    return [
        # The steps below run the suites, as those two tests do.
        pytest("cuda_tests", 0.3, "tests/test_cuda.py", "-k", "not runs_with_gpu"),
        pytest("headline", 0.25, "perf_tests", "-k", "s3_parquet"),
        Step("gate", 0.2, ["benchmarks.gpu_gate", "1", gpu]),
        pytest("counts", 0.05, "benchmarks/gpu_gate/work.py", "--raytrain-counts"),
        pytest("suites", 0.2, "perf_tests", "-k", "not test_ingest", *first_cases),
    ]


def outcome_of(step: Step, limit_s: float, log: Path) -> str:
    command = [sys.executable, "-u", "-m", *step.arguments]
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, process_group=0)
    try:
        return "failed" if process.wait(limit_s) else "passed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        # On SIGTERM, pytest writes what it has measured, and ends its clusters.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            if process.poll() is None:
                os.killpg(process.pid, ending)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_TEARDOWN_S)


def main() -> bool:
    parser = argparse.ArgumentParser(description="Runs everything that needs a GPU.")
    parser.add_argument("--mock-gpu", action="store_true", help="Tries the command without one.")
    parser.add_argument("--seconds", type=float, default=450, help="For all steps together.")
    parser.add_argument("--out", type=Path, default=Path("recordings/gpu_check"))
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    deadline, outcomes = time.monotonic(), []
    with (out / "summary.txt").open("w", buffering=1) as summary:
        for step in steps("--mock-gpu" if arguments.mock_gpu else "--gpu", out):
            began, log = time.monotonic(), out / f"{step.name}.log"
            deadline += step.share * arguments.seconds
            outcomes.append(outcome_of(step, deadline - began, log))
            line = f"{step.name} {outcomes[-1]} after {time.monotonic() - began:.0f} s: {log}"
            print(line, flush=True)
            print(line, file=summary)
    return set(outcomes) == {"passed"}


sys.exit(not main())
