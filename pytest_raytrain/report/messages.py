"""Why a test failed the gate: what happened, the figures, and what to do next."""

from collections.abc import Sequence

from pytest_raytrain.gate.recovery import PARTS
from pytest_raytrain.report.result import MetricResult, Result

SAVE = "If this is intended, run again with --raytrain-save."
ACCEPT = "If this is intended, deselect the test for this one change."


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def duration_scale(seconds: float) -> tuple[float, str]:
    """The factor and the unit in which this duration reads best."""
    scales = [(1.0, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")]
    return next((scale for scale in scales if seconds * scale[0] >= 1), scales[-1])


def printable(text: str) -> str:
    """A file's name need not be valid Unicode, but a report must be."""
    return text.encode(errors="backslashreplace").decode()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float) -> str:
    return f"{fraction:+.0%}".replace("-0%", "+0%") if abs(fraction) < 100 else ">100×"


def span(interval: Sequence[float]) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def throughput_change(result: Result, *, regressed: bool) -> str:
    assert result.change is not None
    assert result.interval is not None
    allowed = f"the tolerance is {100 * (result.tolerance or 0):.3g}%"
    if regressed and (result.interval[1] >= 0 or result.change >= -(result.tolerance or 0)):
        # Only the rule about half the throughput gives this verdict with such an estimate.
        assert result.baseline
        drop = 1 - (result.rows_per_s or 0) / result.baseline.rows_per_s
        head = (
            f"Throughput fell {drop:.0%} as measured, and half is never put down to the machine; "
            f"{allowed}."
        )
    elif result.change < 0 and result.interval[1] < 0:
        low, high = -result.interval[1], -result.interval[0]
        head = f"Throughput fell {-result.change:.0%} ({low:.0%} to {high:.0%}); {allowed}."
    else:
        head = f"Throughput changed {percent(result.change)} ({span(result.interval)}); {allowed}."
    return "\n".join([head, *_figures(result)])


def _figures(result: Result) -> list[str]:
    before, now, adjusted = result.baseline, result.rows_per_s, result.adjusted_rows_per_s
    assert before
    assert now
    assert adjusted
    old = f"{plural(before.rounds, 'round')} in {plural(before.runs, 'run')}"
    new = plural(result.rounds, "round")
    if before.commit:
        old += f", commit {before.commit}"
    if abs(slower := 1 - now / adjusted) >= 0.005:
        new += (
            f"; {number(adjusted)} after adjusting for a machine "
            f"{abs(slower):.0%} {'slower' if slower > 0 else 'faster'}"
        )
    return [
        f"  baseline  {number(before.rows_per_s)} {result.unit}/s  {old}",
        f"  now       {number(now)} {result.unit}/s  {new}",
    ]


def cause(result: Result) -> list[str]:
    lines = [f"  cause     {result.cause}"] * bool(result.cause)
    return lines + [f"  bound by  {result.bound}"] * bool(result.stages)


def metric_change(name: str, metric: MetricResult, tolerance: float) -> str:
    assert metric.baseline is not None
    text = f"{name} went from {number(metric.baseline)} to {amount(metric.value, metric.unit)}"
    if metric.change is not None and metric.interval is not None:
        text += f": {abs(metric.change):.0%} {'worse' if metric.change < 0 else 'better'}"
        text += f" ({span(metric.interval)})"
    return f"{text}; the tolerance is {100 * tolerance:.3g}%."


def recovery_parts(result: Result) -> list[str]:
    """The part that grew most comes first."""
    parts = [
        (
            metric.baseline - metric.value,
            f"  {part:<9} {metric.baseline:.1f} → {metric.value:.1f} s",
        )
        for part, name in PARTS.items()
        if (metric := result.metrics.get(name)) and metric.baseline is not None
    ]
    return [line for _, line in sorted(parts)]


def amount(value: float, unit: str) -> str:
    return f"{number(value)} {unit}".rstrip()
