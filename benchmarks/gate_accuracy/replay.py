"""Replays every pair of recorded runs through the gate, and through two other tools' rules."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean, median, stdev

from scipy import stats

from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.judge import judge
from pytest_raytrain.gate.stopping import enough, enough_repeats
from pytest_raytrain.model.figures import counted_rounds, rate
from pytest_raytrain.model.measurement import BENCHMARK, Measurement
from pytest_raytrain.model.readings import is_brief
from pytest_raytrain.model.rules import Rules

RULES, SAVE, SAME_INPUTS = Rules(), Rules(purpose="save"), Rules(same_inputs=True)
COLUMNS = (
    *("Test", "Measured drop", "Machine", "Saves", "Pairs", "Mean change"),
    *("Regressed", "Inconclusive", "Ok", "Improved", "Rounds", "`median:10%` fails", "asv fails"),
    "Fails with the baseline's inputs",
)


@dataclass(frozen=True)
class Recording:
    quiet: bool
    tests: dict[str, Measurement]
    """The keys have the form `pipeline-copy`."""


@dataclass(frozen=True)
class Outcome:
    verdict: str
    change: float
    rounds: int
    median_fails: bool
    asv_fails: bool
    fails_with_same_inputs: bool


def load(folder: Path) -> list[Recording]:
    return [
        Recording(
            quiet="quiet" in path.name,
            tests={
                result["test"].split("[")[1][:-1]: Measurement.model_validate(result["measurement"])
                for result in json.loads(path.read_text())["results"]
            },
        )
        for path in sorted(folder.glob("*.json"))
    ]


def as_it_would_stop(
    recorded: Measurement, before: Measurement | None, rules: Rules
) -> Measurement:
    """Returns the rounds that a live run would have taken."""
    if recorded.kind == BENCHMARK and is_brief(recorded.runs):
        first = recorded.but(runs=recorded.runs[:1])  # It is pedantic.
        return first if enough_repeats(before, first, rules) else recorded
    run = recorded.runs[0]
    for count in range(1, len(run.rounds) + 1):
        taken = run.model_copy(update={"rounds": run.rounds[:count]})
        now = recorded.model_copy(update={"runs": [taken]})
        if enough(before, now, rules):
            break
    return now


def outcome_of(saves: Sequence[Measurement], recorded: Measurement) -> Outcome:
    before = saves[0].model_copy(update={"runs": [save.runs[0] for save in saves]})
    now = as_it_would_stop(recorded, before, RULES)
    old, new = ([r.seconds for run in side.runs for r in run.rounds] for side in (before, now))
    slower = median(new) > 1.1 * median(old)
    change = compare(before, now, RULES).throughput
    return Outcome(
        verdict=change.verdict,
        change=change.change or 0.0,
        rounds=len(counted_rounds(now)),
        median_fails=slower,
        asv_fails=slower and float(stats.mannwhitneyu(old, new).pvalue) < 0.002,
        fails_with_same_inputs=bool(judge(before, now, SAME_INPUTS).refused),
    )


def outcomes(runs: Sequence[Recording], test: str, *, quiet: bool, saves: int) -> Iterator[Outcome]:
    """Compares the quiet pairs of runs, or else those with the neighbour on either side."""
    saved = [as_it_would_stop(run.tests[test.split("-")[0] + "-same"], None, SAVE) for run in runs]
    usable = [index for index, run in enumerate(runs) if run.quiet or not quiet]
    for candidate in [index for index in usable if test in runs[index].tests]:
        others = [index for index in usable if index != candidate]
        for first in range(len(others)):
            chosen = list(itertools.islice(itertools.cycle(others), first, first + saves))
            if quiet == all(runs[index].quiet for index in [*chosen, candidate]):
                yield outcome_of([saved[index] for index in chosen], runs[candidate].tests[test])


def report(folder: Path) -> None:
    runs = load(folder)
    calm = [run for run in runs if run.quiet]
    if len(calm) < 5:
        raise SystemExit(f"{folder} holds {len(calm)} quiet runs, and a replay needs 5.")
    print(f"{len(runs)} runs, {len(runs) - len(calm)} of them with a neighbour.\n")
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
    clear = []
    for test in sorted({test for run in runs for test in run.tests}):
        same = test.split("-")[0] + "-same"
        beside = [run.tests for run in calm if test in run.tests]
        drop = 1 - geometric_mean(
            rate(counted_rounds(tests[test])) / rate(counted_rounds(tests[same]))
            for tests in beside
        )
        settings = [(True, 1), (False, 1)]
        if test == same:
            settings.append((True, 3))
        for quiet, saves in settings:
            if not (pairs := list(outcomes(runs, test, quiet=quiet, saves=saves))):
                continue
            verdicts = Counter(outcome.verdict for outcome in pairs)
            if saves == 1:
                clear += [pair.rounds for pair in pairs if pair.verdict != "inconclusive"]
            cells = [
                *(test, f"{drop:.1%}", "quiet" if quiet else "neighbour", saves, len(pairs)),
                f"{fmean(outcome.change for outcome in pairs):+.1%}",
                *(verdicts[name] for name in ("regressed", "inconclusive", "ok", "improved")),
                f"{fmean(outcome.rounds for outcome in pairs):.1f}",
                sum(outcome.median_fails for outcome in pairs),
                sum(outcome.asv_fails for outcome in pairs),
                sum(outcome.fails_with_same_inputs for outcome in pairs),
            ]
            print(f"| {' | '.join(map(str, cells))} |")
    print(f"\nA clear verdict took {fmean(clear):.1f} counted rounds on average.")
    for test in [name for name in runs[0].tests if name.endswith("-same")]:
        rates = [rate(counted_rounds(run.tests[test])) for run in calm]
        print(
            f"{test}: {min(rates):.0f} to {max(rates):.0f} rows/s as measured in quiet runs, "
            f"SD {stdev(rates) / fmean(rates):.1%}."
        )
