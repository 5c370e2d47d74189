"""A comparison in whole runs, at a tolerance of 5%: recorded runs stand for its two sides."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.gate_accuracy.replay import Recording, as_it_would_stop, load
from pytest_raytrain.gate import alternation, noise
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.figures import counted_rounds, rate
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules

RULES = Rules(tolerance=0.05)
COLUMNS = ("Test", "Measured drop", "Comparisons", "Regressed", "Inconclusive", "Ok", "Runs a side")


def sequences(runs: Sequence[Recording]) -> Iterator[Iterator[Recording]]:
    """From every run on, forwards and backwards, so that neighbours in time stay neighbours."""
    for ordered in (runs, runs[::-1]):
        for first in range(len(runs)):
            yield itertools.islice(itertools.cycle(ordered), first, None)


def judge(runs: Iterator[Recording], tests: tuple[str, str], *, swap: bool) -> tuple[str, int]:
    sides: tuple[list[Measurement], list[Measurement]] = ([], [])
    while not alternation.enough_pairs(*sides, RULES):
        for side in alternation.order(len(sides[0]) + swap):
            sides[side].append(as_it_would_stop(next(runs).tests[tests[side]], None, RULES))
    before, now = map(alternation.joined, sides)
    return compare(before, now, RULES).verdict, len(sides[0])


def report(folder: Path) -> None:
    if len(runs := load(folder)) < 2 * alternation.MOST_PAIRS:
        raise SystemExit(f"{folder} holds {len(runs)} runs; a comparison may need more than that.")
    every = [one.runs[0] for run in runs for one in run.tests.values()]
    disturbed = sum(not noise.was_quiet(one) for one in every)
    print(f"{len(runs)} runs; {disturbed} of their {len(every)} measurements were disturbed.\n")
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
    for test in sorted(name for name in runs[0].tests if name.endswith(("same", "drop10"))):
        same = test.split("-")[0] + "-same"
        drop = 1 - geometric_mean(
            rate(counted_rounds(run.tests[test])) / rate(counted_rounds(run.tests[same]))
            for run in runs
            if run.quiet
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
