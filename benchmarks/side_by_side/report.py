"""What the recorded comparisons said, as they said it."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.side_by_side.record import CASES, Recording, read

COLUMNS = ["Case", "Unchanged: ok", "Failed or improved", "Slowed: caught", "Mean error"]
COLUMNS += ["Caught nine times in ten", "Rounds of both sides"]


def report(file: Path) -> None:
    launches = read(file)
    runs = [
        launch | {"case": case, "result": result}
        for launch in launches
        for case, result in launch["results"].items()
    ]
    methods = Counter(f"{run['case']} in {run['result']['method']}" for run in runs)
    noisy = sum(launch["neighbour"] for launch in launches)
    seconds = sorted(launch["seconds"] for launch in launches)
    print(f"{len(launches)} comparisons, {noisy} with a neighbour: {dict(methods)}")
    print(f"Each took {seconds[0]} to {seconds[-1]} s, {median(seconds):.0f} s at the median.\n")
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
    for case in (*CASES, "all"):
        if own := [run for run in runs if case in (run["case"], "all")]:
            print(f"| {' | '.join([case, *_cells(own)])} |")


def _cells(runs: Sequence[Recording]) -> list[str]:
    same = Counter(run["result"]["verdict"] for run in runs if not run["drop"])
    slowed = [run for run in runs if run["drop"]]
    caught = sum(run["result"]["verdict"] == "regressed" for run in slowed)
    errors = [abs(run["result"]["change"] + run["drop"]) for run in slowed]
    return [
        f"{same['ok']} of {same.total()}",
        str(same.total() - same["ok"] - same["inconclusive"]),
        f"{caught} of {len(slowed)}",
        f"{100 * fmean(errors):.1f} points" if errors else "",
        f"{-math.expm1(-np.quantile(list(map(_least_drop, runs)), 0.9)):.1%}",
        f"{median(run['result']['measured_s'] for run in runs):.0f} s",
    ]


def _least_drop(run: Recording) -> float:
    """The log drop that would have put the whole interval of these rounds below zero."""
    return math.log1p(run["result"]["interval"][1]) - math.log1p(-run["drop"])
