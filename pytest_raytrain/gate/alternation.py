"""In which order two sides are run, and when they have been run enough."""

from collections.abc import Sequence

from pytest_raytrain.gate import noise, pairs, slicing, stopping
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules

LEAST_PAIRS, MOST_PAIRS = 2, 6
MOST_LAUNCHES = 3
# Each has workers of its own, and so counts as a launch.
_MOST_FITS = 4
# Unless its marker sets max_rounds, a test takes turns for this long a side, or this often.
_TURNS_S, _MOST_ROUNDS = 50, 60
_LEAST_TURNS = 3


def order(pair: int) -> tuple[int, int]:
    """0 is the other side. ABBA gives each the same share of a steady drift."""
    return (1, 0) if pair % 2 else (0, 1)


def joined(measurements: Sequence[Measurement]) -> Measurement:
    """One side's runs."""
    runs = [run for one in measurements for run in one.runs]
    metrics = {name: metric for one in measurements for name, metric in one.metrics.items()}
    return measurements[0].but(runs=runs, metrics=metrics)


def compared(
    before: Sequence[Measurement], now: Sequence[Measurement]
) -> tuple[Measurement, Measurement]:
    return slicing.trusted(joined(before), joined(now))


def enough_turns(before: Sequence[Measurement], now: Sequence[Measurement], rules: Rules) -> bool:
    """Whether the present launch has enough. Each side has a measurement for each launch."""
    rounds = [one for run in now[-1].runs for one in run.rounds]
    # A further fit is as good as a further launch, and cheaper.
    has_time = now[-1].of_fits or sum(one.seconds for one in rounds) < _TURNS_S
    most = _MOST_ROUNDS if has_time and rules.may_overrun else 0
    if len(rounds) >= max(most, rules.max_rounds):
        return True
    if _has_all_fits(now, rules):
        return True
    old, new = compared(before, now)
    comparison = compare(old, new, rules)
    if comparison.verdict == "changed":
        return len(rounds) >= rules.min_rounds
    runs = pairs.deciding(pairs.pairs_by_run(old.runs, new.runs))[-len(now[-1].runs) :]
    turns = [pair for run in runs for pair in run]
    # What happens only now and then gets as many chances to show as in a baseline.
    wanted = rules.save_rounds if stopping.is_cheap(now[-1].runs[-1]) else rules.min_rounds
    if now[-1].of_fits:
        wanted = rules.min_rounds
    if len(rounds) < wanted or len(turns) < min(_LEAST_TURNS, rules.min_rounds):
        return False
    return _is_clear(comparison.throughput)


def enough_launches(
    before: Sequence[Measurement], now: Sequence[Measurement], rules: Rules
) -> bool:
    """Of two sides that take turns. A marginal verdict may be down to one launch."""
    if rules.metrics or not pairs.pairs_by_run(before[-1].runs, now[-1].runs):
        return enough_pairs(before, now, rules)
    comparison = compare(*compared(before, now), rules)
    return (
        len(now) >= MOST_LAUNCHES
        or _has_all_fits(now, rules)
        or comparison.verdict == "changed"
        or _is_clear(comparison.throughput)
    )


def _has_all_fits(now: Sequence[Measurement], rules: Rules) -> bool:
    runs = joined(now).runs
    rounds = sum(len(run.rounds) for run in runs)
    return now[0].of_fits and len(runs) >= _MOST_FITS and rounds >= rules.min_rounds


def _is_clear(change: Change) -> bool:
    if change.verdict == "improved" and change.interval:
        return change.interval[0] > change.tolerance
    return change.verdict == "ok" or _beyond_doubt(change)


def enough_pairs(before: Sequence[Measurement], now: Sequence[Measurement], rules: Rules) -> bool:
    """Of whole runs, one after the other."""
    if (count := min(len(before), len(now))) >= MOST_PAIRS:
        return True
    if count < LEAST_PAIRS:
        return False
    sides = compared(before, now)
    comparison = compare(*sides, rules)
    if comparison.verdict == "changed":
        return True
    if any(sum(map(noise.was_quiet, side.runs)) < LEAST_PAIRS for side in sides):
        return False
    changes = comparison.changes.values()
    if any(map(_beyond_doubt, changes)):
        return True
    return all(change.verdict not in ("regressed", "inconclusive") for change in changes)


def _beyond_doubt(change: Change) -> bool:
    """Every look is another chance of a false alarm, so an early one must clear a higher bar."""
    return change.verdict == "regressed" and (
        not change.interval or change.interval[1] < -change.tolerance
    )
