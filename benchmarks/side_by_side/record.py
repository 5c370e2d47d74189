"""Runs real comparisons, each in a pytest run of its own."""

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
    """Each case so many times unchanged, and as often slowed. It goes on from the folder's."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, drop, case in itertools.product(range(times), (0.0, DROP), cases):
        if (path := folder / f"{case}-{drop}-{number:02}.json").exists():
            continue
        noisy = (number + CASES.index(case)) % _NEIGHBOUR_EVERY == 0
        with tempfile.TemporaryDirectory() as name:
            started = time.monotonic()
            result = _compare(Path(name), drop, case, folder / "last.log", noisy=noisy)
        seconds = round(time.monotonic() - started)
        run = {"case": case, "drop": drop, "neighbour": noisy, "seconds": seconds}
        path.write_text(json.dumps(run | {"result": result}))
        print(f"{path.stem}: {result['verdict']} in {seconds} s", flush=True)


def _compare(
    repository: Path, drop: float, keyword: str, log: Path, *, noisy: bool
) -> dict[str, object]:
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
    (result,) = json.loads((repository / "results.json").read_text())["results"]
    return dict(result)
