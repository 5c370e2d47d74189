"""The change of the rate or of a metric in words, with figures that agree or a reason why not."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from pytest_raytrain.explain.cause import recovery_parts
from pytest_raytrain.gate import stalls
from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.gate.stored import compared_rounds
from pytest_raytrain.model import figures, readings
from pytest_raytrain.model.figures import counted_rounds, metric_values, rate
from pytest_raytrain.model.measurement import RECOVERY, Measurement
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.text import number, percent, plural, short_commit, span, told_apart

# Two fractions that are this far apart need a reason.
_NOTICED = 0.02


def with_interval(change: float | None, interval: Sequence[float] | None) -> str:
    """Returns a text such as "-23% (-27% to -19%)", or an empty one if nothing was compared."""
    return "" if change is None or interval is None else f"{percent(change)} ({span(interval)})"


def throughput_lines(
    before: Measurement, now: Measurement, comparison: Comparison, rules: Rules
) -> Iterator[str]:
    throughput, old, new = comparison.throughput, counted_rounds(before), counted_rounds(now)
    assert throughput.change is not None
    assert throughput.interval is not None
    high, halved = throughput.interval[1], throughput.halved
    if halved:
        head = f"fell {-halved:.0%} as measured, and half is never put down to the machine"
    elif high < 0:
        head = f"fell {_size(throughput)} ({_sizes(throughput.interval)})"
    else:
        head = f"changed {with_interval(throughput.change, throughput.interval)}"
    yield f"Throughput {head}; {_tolerance(throughput)}"
    runs = readings.counted_runs(before.runs)
    origin = f"{plural(len(old), 'round')} in {plural(len(runs), 'run')}"
    if commit := runs[-1].commit:
        origin += f", commit {short_commit(commit)}"
    if rules.side_by_side:
        origin += ", run here side by side"
    yield f"  baseline  {number(rate(old))} {before.unit}/s  {origin}"
    yield f"  now       {number(rate(new))} {now.unit}/s  {plural(len(new), 'round')}"
    shown = rate(new) / rate(old) - 1
    if abs(shown - (halved or throughput.change)) >= _NOTICED:
        why = _why_rates_differ(before, now, comparison, rules)
        yield f"  why       those rates differ by {percent(shown)}, but {why}"
    if text := stalled(now):
        yield f"  stalls    {text}"


def _why_rates_differ(
    before: Measurement, now: Measurement, comparison: Comparison, rules: Rules
) -> str:
    if before.unit != now.unit:
        return "the change is that of a round's time, as their units differ"
    if comparison.sliced:
        rounds = plural(len(figures.sliced_rounds(now)), "round")
        return f"the change comes from {rounds} in slices, where both sides met the same machine"
    if rules.side_by_side:
        return "the change comes from the pairs of rounds, each adjusted for the machine's speed"
    throughput, reasons = comparison.throughput, []
    factor = 1.0 if throughput.halved else math.exp(comparison.machine_slowdown)
    adjusted = rate(counted_rounds(now)) * factor
    if abs(slower := 1 - 1 / factor) >= 0.005:
        machine = f"the machine is {abs(slower):.0%} {'slower' if slower > 0 else 'faster'} today"
        reasons.append(f"{machine}, so today's rate counts as {number(adjusted)}")
    compared = adjusted / max(1e-30, 1 + (throughput.halved or throughput.change or 0.0))
    if abs(compared / rate(counted_rounds(before)) - 1) >= _NOTICED or not reasons:
        which = "without its stalls" if stalled(before) else "in the rounds that match today's"
        reasons.append(f"the baseline's rate is {number(compared)} {which}")
    return ", and ".join(reasons)


def metric_lines(before: Measurement, now: Measurement, name: str, gated: Change) -> Iterator[str]:
    if gated.verdict == "new":
        yield f"The baseline has no samples of {name}."
        return
    old, new, metric = metric_values(before)[name], metric_values(now)[name], now.metrics[name]
    text = f"{name} went from {' to '.join(told_apart(old, new))} {metric.unit}".rstrip()
    if gated.change is not None and gated.interval is not None:
        text += f": {_size(gated)} {'worse' if gated.change < 0 else 'better'}"
        text += f" ({_worse_or_better(gated.interval)})"
        gain = new - old if metric.better == "higher" else old - new
        shown = gain / abs(old or 1e-30)
        if abs(shown - gated.change) >= _NOTICED * max(1.0, abs(shown)):
            text += " in the samples that could be compared"
            text += ", after adjusting for the machine" if metric.adjusted else ""
    yield f"{text}; {_tolerance(gated)}"
    if name == RECOVERY:
        for part in recovery_parts(before, now):
            yield f"  {part.name:<9} {part.before:.1f} → {part.now:.1f} s"


def stalled(measurement: Measurement) -> str | None:
    """Says which rounds of the last run that counts were stalls."""
    seconds = figures.seconds_per_row(compared_rounds(readings.counted_runs(measurement.runs)[-1]))
    if not (places := stalls.places(seconds)):
        return None
    which = f"round{'s' if len(places) > 1 else ''} {', '.join(str(place + 1) for place in places)}"
    factor = fmean(seconds[place] for place in places) / median(seconds)
    return f"{which} of {len(seconds)} took {number(factor)} times the usual time"


def _size(change: Change) -> str:
    """The size has a decimal where it would otherwise read the same as the tolerance."""
    size = abs(change.change or 0.0)
    return f"{size:,.1%}" if f"{size:.0%}" == f"{change.tolerance:.0%}" else f"{size:,.0%}"


def _worse_or_better(interval: tuple[float, float]) -> str:
    low, high = interval
    if low < 0 < high:
        return f"{high:,.0%} better to {-low:,.0%} worse"
    return _sizes(interval)


def _sizes(interval: tuple[float, float]) -> str:
    """Returns the ends of an interval that lies on one side of zero, without their signs."""
    ends = sorted(map(abs, interval))
    return " to ".join(
        f"{max(end, 0.001):.1%}" if 0 < end <= 0.005 else f"{end:,.0%}" for end in ends
    )


def _tolerance(change: Change) -> str:
    return f"the tolerance is {100 * change.tolerance:.3g}%."
