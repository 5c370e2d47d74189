"""--raytrain-against at a tolerance of 5%: recorded runs take turns as its two sides."""

import itertools
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.gate_accuracy.replay import Recording, load
from pytest_raytrain.gate import alternation, noise
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.figures import counted_rounds, rate
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules

RULES = Rules(tolerance=0.05)
COLUMNS = ("Test", "Measured drop", "Comparisons", "Regressed", "Inconclusive", "Ok", "Runs a side")


def record(folder: Path, runs: int) -> None:
    """Goes on from the runs that the folder already holds. Without baselines, as a side runs."""
    folder.mkdir(parents=True, exist_ok=True)
    test = f"{Path(__file__).with_name('pipelines.py')}::test_side"
    for number in range(len(list(folder.glob("*.json"))), runs):
        draft = folder / "draft"
        options = [f"--raytrain-baselines={folder / 'none'}", f"--raytrain-json={draft}"]
        subprocess.run([sys.executable, "-m", "pytest", "-q", test, *options], check=True)
        draft.rename(folder / f"{number:02}.json")


def sequences(runs: Sequence[Recording]) -> Iterator[Iterator[Recording]]:
    """From every run on, forwards and backwards, so that neighbours in time stay neighbours."""
    for ordered in (runs, runs[::-1]):
        for first in range(len(runs)):
            yield itertools.islice(itertools.cycle(ordered), first, None)


def judge(runs: Iterator[Recording], tests: tuple[str, str], *, swap: bool) -> tuple[str, int]:
    sides: tuple[list[Measurement], list[Measurement]] = ([], [])
    while not alternation.enough_pairs(*sides, RULES):
        for side in alternation.order(len(sides[0]) + swap):
            sides[side].append(next(runs).tests[tests[side]])
    before, now = map(alternation.joined, sides)
    return compare(before, now, RULES).verdict, len(sides[0])


def report(folder: Path) -> None:
    if len(runs := load(folder)) < 2 * alternation.MOST_PAIRS:
        raise SystemExit(f"{folder} holds {len(runs)} runs; a comparison may need more than that.")
    every = [one.runs[0] for run in runs for one in run.tests.values()]
    disturbed = sum(not noise.was_quiet(one) for one in every)
    print(f"{len(runs)} runs; {disturbed} of their {len(every)} measurements were disturbed.\n")
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
    for test in sorted(runs[0].tests):
        same = test.split("-")[0] + "-same"
        drop = 1 - geometric_mean(
            rate(counted_rounds(run.tests[test])) / rate(counted_rounds(run.tests[same]))
            for run in runs
        )
        found = [
            judge(sequence, (same, test), swap=swap)
            for swap in (False, True)
            for sequence in sequences(runs)
        ]
        verdicts = Counter(verdict for verdict, _ in found)
        cells = [test, f"{drop:.1%}", len(found), verdicts["regressed"], verdicts["inconclusive"]]
        cells += [verdicts["ok"] + verdicts["improved"], f"{fmean(n for _, n in found):.1f}"]
        print(f"| {' | '.join(map(str, cells))} |")
