"""Runs real comparisons, each in a pytest run of its own."""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gate_accuracy.record import be_a_neighbour

TOLERANCE, DROP = 0.05, 0.1
# Of each eight runs, one of unchanged and one of slowed code.
_WITH_A_NEIGHBOUR = (2, 3)


def record(folder: Path, runs: int, keyword: str) -> None:
    """Goes on from the runs that the folder already holds. Every other one is of slowed code."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(list(folder.glob("*.json"))), runs):
        drop, noisy = DROP * (number % 2), number % 8 in _WITH_A_NEIGHBOUR
        with tempfile.TemporaryDirectory() as name:
            started = time.monotonic()
            results = _compare(Path(name), drop, keyword, folder / "last.log", noisy=noisy)
        seconds = round(time.monotonic() - started)
        run = {"drop": drop, "neighbour": noisy, "seconds": seconds, "results": results}
        (folder / f"{number:02}.json").write_text(json.dumps(run))
        print(number, f"{seconds} s", *(one["verdict"] for one in results), flush=True)


def _compare(
    repository: Path, drop: float, keyword: str, log: Path, *, noisy: bool
) -> list[dict[str, object]]:
    cases, file = Path(__file__).with_name("cases.py").read_text(), repository / "test_cases.py"
    file.write_text(cases)
    (repository / "pytest.ini").write_text("[pytest]\n")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for step in ("init", "add .", "commit -m cases"):
        subprocess.run([*git, *step.split()], cwd=repository, check=True, capture_output=True)
    file.write_text(cases.replace("\nDROP = 0.0\n", f"\nDROP = {drop}\n"))
    command = [sys.executable, "-m", "pytest", "--raytrain-against=HEAD", "-k", keyword]
    command += [f"--raytrain-tolerance={TOLERANCE}", "--raytrain-json=results.json"]
    with log.open("w") as output, subprocess.Popen(command, cwd=repository, stdout=output) as run:
        if noisy:
            be_a_neighbour(run, random.Random())
    if run.returncode not in (0, 1):
        sys.exit(f"pytest could not compare; see {log}")
    results: list[dict[str, object]] = json.loads((repository / "results.json").read_text())[
        "results"
    ]
    return results
