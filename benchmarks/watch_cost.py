"""What recording a test's inputs costs work that opens the project's files.

Usage: python -m benchmarks.watch_cost
"""

import copy
import io
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from PIL import Image
from scipy import stats

from pytest_raytrain.inputs.watch import OpenWatch, by_folder

_PAIRS, _TURN_S, _FILES = 60, 0.15, 200


def _rate(work: Callable[[], object]) -> float:
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < _TURN_S:
        work()
        calls += 1
    return calls / seconds


def _bare_rate(work: Callable[[], object]) -> float:
    _rate(work)  # This stands for the warm-up round.
    return _rate(work)


def _watched_rate(work: Callable[[], object], folder: Path) -> float:
    with closing(OpenWatch(by_folder(folder.iterdir()))):
        return _bare_rate(work)


def main(folder: Path) -> None:
    files = [folder / f"{number}.jpg" for number in range(_FILES)]
    coarse = np.random.default_rng(0).integers(0, 256, (40, 40, 3), dtype=np.uint8)
    for file in files:
        Image.fromarray(coarse).resize((400, 400)).save(file)
    works: dict[str, Callable[[], object]] = {
        "Opening no file": partial(copy.deepcopy, [{"id": [number]} for number in range(500)]),
        "Decoding JPEG files": lambda: [
            Image.open(io.BytesIO(f.read_bytes())).load() for f in files
        ],
        "Only reading them": lambda: [file.read_bytes() for file in files],
    }
    for name, work in works.items():
        logs = []
        for pair in range(_PAIRS):
            turns = [partial(_bare_rate, work), partial(_watched_rate, work, folder)]
            first, second = (turn() for turn in (turns if pair % 2 else turns[::-1]))
            logs.append(math.log(first / second if pair % 2 else second / first))
        error = stats.t.ppf(0.975, _PAIRS - 1) * stdev(logs) / math.sqrt(_PAIRS)
        print(f"{name} takes {math.expm1(fmean(logs)):+.1%} ± {error:.1%} longer (95%).")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
