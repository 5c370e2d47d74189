"""How often `raytrain history` finds a slow drift, or one that is not there, and how long it takes.

Usage: python -m benchmarks.history RESULT.json

The series are simulated. The timing is of 1,000 copies of the result file, each with its own time.
"""

import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pytest_raytrain.explain.trend import Point, trend

SERIES, RUNS, FILES = 100, 110, 1000


def series(seed: int, spread: float, memory: float, steps: int) -> list[Point]:
    """A run keeps the part `memory` of the last one's error. One in thirty is a third slower."""
    chance, error, points = random.Random(seed), 0.0, []
    for run in range(RUNS):
        error = memory * error + chance.gauss(0, spread * math.sqrt(1 - memory**2))
        odd = 2 / 3 if chance.random() < 1 / 30 else 1.0
        points.append(Point(1000 * 0.98 ** (run * (steps + 1) // RUNS) * math.exp(error) * odd))
    return points


def alarms(make: Callable[[int], list[Point]]) -> int:
    return sum(trend(make(seed), 0.1).drifted for seed in range(SERIES))


def seconds_for(result: Path) -> float:
    content = json.loads(result.read_text())
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            for measured in filter(None, (result["measurement"] for result in content["results"])):
                measured["runs"][-1]["time"] = f"{2000 + number}-01-01T00:00:00Z"
            Path(folder, f"{number}.json").write_text(json.dumps(content, indent=2))
        start = time.perf_counter()
        command = [str(Path(sys.executable).with_name("raytrain")), "history", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    print(f"Alarms in {SERIES} series of {RUNS} runs\nspread  memory  unchanged  ten steps of 2%")
    for spread in (0.01, 0.03, 0.05):
        for memory in (0.0, 0.5):
            counts = [
                alarms(lambda seed: series(seed + 1000 * steps, spread, memory, steps))  # noqa: B023
                for steps in (0, 10)
            ]
            print(f"{spread:6.0%}  {memory:6}  {counts[0]:9}  {counts[1]:15}")
    for result in map(Path, sys.argv[1:]):
        size = f"{result.stat().st_size / 1000:.0f} kB"
        print(f"{FILES:,} files of {size}: {seconds_for(result):.1f} s")


if __name__ == "__main__":
    main()
