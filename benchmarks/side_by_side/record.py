"""Runs real comparisons, each a pytest run of its own with one verdict for each case."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.gate_accuracy.record import be_a_neighbour
from benchmarks.pytest_run import commit_all

TOLERANCE, DROP = 0.05, 0.1
CASES = ("s3_parquet", "s3_tuned", "fit", "half_waiting")
_NEIGHBOUR_EVERY = 4
_EDITED = "Without any edit, the other side would not start."
RECORDINGS = Path("recordings/side_by_side")
"""Each comparison's log and whole result file, to look into a verdict."""

Recording = dict[str, Any]


def read(file: Path) -> list[Recording]:
    """A line for each comparison."""
    return list(map(json.loads, file.read_text().splitlines()))


def record(file: Path, times: int, cases: Sequence[str]) -> None:
    """So many comparisons of unchanged code, and as many of slowed, less the file's own."""
    RECORDINGS.mkdir(parents=True, exist_ok=True)
    file.touch()
    for number, drop in list(itertools.product(range(times), (0.0, DROP)))[len(read(file)) :]:
        noisy = number % _NEIGHBOUR_EVERY == (1 if drop else 3)
        log = RECORDINGS / f"{number}-{'slowed' if drop else 'unchanged'}.log"
        with tempfile.TemporaryDirectory() as name:
            started = time.monotonic()
            found = _compare(Path(name), drop, cases, log, noisy=noisy)
        seconds = round(time.monotonic() - started)
        results = {case: _summary(one) for case in cases for one in found if case in one["test"]}
        run = {"drop": drop, "neighbour": noisy, "seconds": seconds, "results": results}
        with file.open("a") as lines:
            print(json.dumps(run), file=lines)
        verdicts = ", ".join(f"{case} {result['verdict']}" for case, result in results.items())
        print(f"Slowed by {drop:.0%}, in {seconds} s: {verdicts}", flush=True)


def _summary(result: Recording) -> Recording:
    if not result["baseline"]:
        sys.exit(f"{result['test']} was not compared: {result['failure'] or result['note']}")
    runs = [one for side in (result, result["baseline"]) for one in side["measurement"]["runs"]]
    measured_s = round(sum(one["seconds"] for run in runs for one in run["rounds"]))
    kept = {name: result[name] for name in ("verdict", "method", "change", "interval")}
    return kept | {"measured_s": measured_s}


def _compare(
    repository: Path, drop: float, names: Sequence[str], log: Path, *, noisy: bool
) -> list[Recording]:
    results = log.with_suffix(".json").resolve()
    cases, file = Path(__file__).with_name("cases.py").read_text(), repository / "test_cases.py"
    file.write_text(cases)
    (repository / "pytest.ini").write_text("[pytest]\n")
    commit_all(repository, "cases")
    file.write_text(cases.replace("\nDROP = 0.0\n", f"\nDROP = {drop}  # {_EDITED}\n"))
    command = [sys.executable, "-m", "pytest", "--raytrain-against=HEAD", "-k", " or ".join(names)]
    command.append("--raytrain-profile=never")
    command += [f"--raytrain-tolerance={TOLERANCE}", f"--raytrain-json={results}"]
    with log.open("w") as output, subprocess.Popen(command, cwd=repository, stdout=output) as run:
        if noisy:
            be_a_neighbour(run, random.Random())
    if run.returncode not in (0, 1):
        sys.exit(f"pytest could not compare; see {log}")
    return list(json.loads(results.read_text())["results"])
