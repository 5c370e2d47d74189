"""The cause of a slowdown in words."""

from collections.abc import Mapping

from pytest_raytrain.explain.cause import Cause
from pytest_raytrain.explain.suspects import Growth
from pytest_raytrain.gate.counts import CountChange
from pytest_raytrain.model.counts import PIPELINE_RUNS
from pytest_raytrain.model.figures import counted_rounds
from pytest_raytrain.model.measurement import (
    ACTOR_RESTARTS,
    CRASHES,
    MEMORY_KILLS,
    PEAK_MEMORY,
    Measurement,
)
from pytest_raytrain.model.profile import HotSpot
from pytest_raytrain.model.result import Result
from pytest_raytrain.report.counts import cause_texts
from pytest_raytrain.text import duration, duration_scale, number, per_row, plural, short_commit

_NO_STAGE = "no single stage"
_RUNS_AGAIN = 0.1
_TITLES = {
    "spilled_bytes": "spilled a round",
    "peak_object_store_bytes": "peak object store",
    PEAK_MEMORY: "peak memory",
    "store_cpu_share": "the S3 store's share of the CPU",
}


def cause_text(
    cause: Cause, now: Measurement, result: Result, counts: Mapping[str, CountChange]
) -> str:
    changed_inputs = result.changed.changed_inputs
    slower_packages = result.against.slower_packages if result.against else []
    parts = [", ".join(slower_packages)] if slower_packages else []
    parts += [deaths_text(name, round(count)) for name, _, count in cause.deaths]
    runs = counts.get(PIPELINE_RUNS)
    # The stages of a pipeline that runs twice take twice as long, and none of them got slower.
    runs_again = runs is not None and runs.growth >= _RUNS_AGAIN
    if (not cause.deaths or cause.stages or cause.part) and not runs_again:
        parts.append(_culprit(cause, now))
    parts += cause_texts(counts, now.unit)
    for name, before, after in cause.pressure:
        if name.endswith("bytes"):
            parts.append(f"{_TITLES[name]} {number(before / 1e6)} → {number(after / 1e6)} MB")
        else:
            parts.append(f"{_TITLES[name]} {before:.0%} → {after:.0%}")
    # Known inputs have lines of their own, which list the packages that differ.
    unlisted = cause.versions.keys() if changed_inputs is None else {"python"}
    parts += upgrades({name: both for name, both in cause.versions.items() if name in unlisted})
    if cause.commits and changed_inputs != [] and not slower_packages:
        parts.append(f"commit {' → '.join(map(short_commit, cause.commits))}")
    return "; ".join(parts)


def upgrades(versions: Mapping[str, tuple[str, str]]) -> list[str]:
    return [f"{name} {before} → {now}" for name, (before, now) in versions.items()]


def deaths_text(metric: str, count: int) -> str:
    return {
        MEMORY_KILLS: f"Ray killed {plural(count, 'worker')} for lack of memory",
        CRASHES: f"{plural(count, 'worker')} crashed",
        ACTOR_RESTARTS: f"Ray restarted an actor {plural(count, 'time')}",
    }[metric]


def _culprit(cause: Cause, now: Measurement) -> str:
    part = cause.part
    if cause.of == "recovery" and part:
        return f"recovery, {part.name}: {part.before:.1f} → {part.now:.1f} s"
    if cause.of == "recovery":
        return f"{_NO_STAGE}: no part of the recovery grew much more than the others"
    if part:
        return f"{part.name}: {number(part.before)} → {number(part.now)} s"
    if cause.of == "metric":
        return f"{_NO_STAGE}: throughput held"
    if cause.stages is None and any(round_.stages for round_ in counted_rounds(now)):
        return f"{_NO_STAGE}: the baseline has no stages, until it is saved again"
    if cause.stages is None:
        return f"{_NO_STAGE}: this work has no stages that can be told apart"
    if not cause.stages:
        return f"{_NO_STAGE}: none grew enough, and more than the others, to explain it"
    if tasks := cause.stages[0].tasks:
        fall = f"{tasks[0]:.1f} → {tasks[1]:.1f} tasks at once on average"
        if isinstance(tasks[0], int):
            fall = f"{tasks[0]} → {tasks[1]} tasks at once"
        return f"{cause.stages[0].stage}: {fall}"
    texts = [f"{_growth(growth)} {per_row(now.unit)}" for growth in cause.stages[:3]]
    return texts[0] if cause.stage else f"{_NO_STAGE}: several grew, {' and '.join(texts)}"


def _growth(growth: Growth) -> str:
    factor, unit = duration_scale(growth.now)
    was = "new" if growth.before is None else number(growth.before * factor)
    return f"{growth.stage}: {was} → {number(growth.now * factor)} {unit}"


def hot_spot_text(spot: HotSpot, unit: str, *, before_cost: str = "") -> str:
    """Returns the line's growth, or else its whole cost, after the words `before_cost`."""
    figure = before_cost + duration(spot.s_per_row)
    if spot.baseline is not None:
        figure = f"+{duration(spot.s_per_row - spot.baseline)}"
    return f"{spot.file}:{spot.line} in {spot.function}: {figure} {per_row(unit)}"
