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

from benchmarks.gate_accuracy.record import be_a_neighbour

TOLERANCE, DROP = 0.05, 0.1
CASES = ("s3_parquet", "s3_tuned", "fit", "half_waiting")
_NEIGHBOUR_EVERY = 4


def record(folder: Path, times: int, cases: Sequence[str]) -> None:
    """So many comparisons of unchanged code, and as many of slowed, less the folder's own."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, drop in itertools.product(range(times), (0.0, DROP)):
        if (path := folder / f"{number:02}-{drop}.json").exists():
            continue
        noisy = number % _NEIGHBOUR_EVERY == (1 if drop else 3)
        with tempfile.TemporaryDirectory() as name:
            started = time.monotonic()
            results = _compare(Path(name), drop, cases, folder / "last.log", noisy=noisy)
        seconds = round(time.monotonic() - started)
        run = {"drop": drop, "neighbour": noisy, "seconds": seconds, "results": results}
        path.write_text(json.dumps(run))
        verdicts = ", ".join(f"{case} {result['verdict']}" for case, result in results.items())
        print(f"{path.stem} in {seconds} s: {verdicts}", flush=True)


def _compare(
    repository: Path, drop: float, names: Sequence[str], log: Path, *, noisy: bool
) -> dict[str, dict[str, object]]:
    cases, file = Path(__file__).with_name("cases.py").read_text(), repository / "test_cases.py"
    file.write_text(cases)
    (repository / "pytest.ini").write_text("[pytest]\n")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for step in ("init", "add .", "commit -m cases"):
        subprocess.run([*git, *step.split()], cwd=repository, check=True, capture_output=True)
    file.write_text(cases.replace("\nDROP = 0.0\n", f"\nDROP = {drop}\n"))
    command = [sys.executable, "-m", "pytest", "--raytrain-against=HEAD", "-k", " or ".join(names)]
    command += [f"--raytrain-tolerance={TOLERANCE}", "--raytrain-json=results.json"]
    with log.open("w") as output, subprocess.Popen(command, cwd=repository, stdout=output) as run:
        if noisy:
            be_a_neighbour(run, random.Random())
    if run.returncode not in (0, 1):
        sys.exit(f"pytest could not compare; see {log}")
    results = json.loads((repository / "results.json").read_text())["results"]
    return {name: one for name in names for one in results if name in one["test"]}
