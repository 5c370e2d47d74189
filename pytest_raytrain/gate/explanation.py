"""The cause of a slowdown in words: the stage, and what else differs from the baseline."""

from collections.abc import Iterator
from statistics import fmean

from pytest_raytrain.gate.cause import Growth, suspects
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.gate.figures import counted_rounds, metric_value, metric_values, sliced_rounds
from pytest_raytrain.gate.model import FIRST_BATCH, PEAK_MEMORY, STARTUP, WARM_UP, Measurement, Run
from pytest_raytrain.gate.recovery import PARTS, RECOVERY
from pytest_raytrain.text import duration_scale, number, per_row, short_commit

NO_STAGE = "no single stage"
_MB = 1e6


def explain(before: Measurement, now: Measurement, comparison: Comparison) -> str | None:
    """None unless something regressed, or looks slower by more than the tolerance."""
    found = comparison.throughput
    slower = found.verdict == "regressed" or found.beyond_tolerance
    if not slower and comparison.verdict != "regressed":
        return None
    if (recovery := comparison.metrics.get(RECOVERY)) and recovery.verdict == "regressed":
        first = _recovery_part(before, now)
    elif slower:
        first = _stage(before, now, comparison.machine_slowdown)
    else:
        first = _start(before, now, comparison) or f"{NO_STAGE}: throughput held"
    return "; ".join([first, *_pressure(before, now), *_other_code(before.runs[-1], now.runs[-1])])


def _stage(before: Measurement, now: Measurement, slowdown: float) -> str:
    if (old := sliced_rounds(before)) and (new := sliced_rounds(now)):
        found = suspects(old, new, 0.0)
    else:
        found = suspects(counted_rounds(before), counted_rounds(now), slowdown)
    if found is None:
        if any(round_.stages for round_ in counted_rounds(now)):
            return f"{NO_STAGE}: the baseline has no stages, until it is saved again"
        return f"{NO_STAGE}: this work has no stages that can be told apart"
    if not found:
        return f"{NO_STAGE}: none grew enough, and more than the others, to explain it"
    texts = [f"{_growth(growth)} {per_row(now.unit)}" for growth in found[:3]]
    return texts[0] if len(texts) == 1 else f"{NO_STAGE}: several grew, {' and '.join(texts)}"


def _start(before: Measurement, now: Measurement, comparison: Comparison) -> str | None:
    """Where a gated start regressed, the part of start-up that explains half of it."""
    old, new = _start_up_seconds(before), _start_up_seconds(now)
    gains = {part: seconds - old[part] for part, seconds in new.items() if part in old}
    for name in (STARTUP, FIRST_BATCH, WARM_UP):
        if gains and name in comparison.metrics and comparison.metrics[name].verdict == "regressed":
            part = max(gains, key=gains.__getitem__)
            lost = (metric_value(now, name) or 0.0) - (metric_value(before, name) or 0.0)
            if gains[part] > lost / 2:
                return f"{part}: {number(old[part])} → {number(new[part])} s"
    return None


def _start_up_seconds(side: Measurement) -> dict[str, float]:
    """Of the warm-up, and of a fit before that."""
    each = [run.warm_up.stages.start_up for run in side.runs if run.warm_up and run.warm_up.stages]
    timed = [one for one in each if one]
    parts = {part: fmean(one.get(part, 0.0) for one in timed) for one in timed for part in one}
    if (trainer_s := metric_value(side, STARTUP)) is not None:
        parts["starting the trainer"] = trainer_s
    return parts


def _growth(growth: Growth) -> str:
    factor, unit = duration_scale(growth.now)
    was = "new" if growth.before is None else number(growth.before * factor)
    return f"{growth.stage}: {was} → {number(growth.now * factor)} {unit}"


def recovery_parts(before: Measurement, now: Measurement) -> list[tuple[str, float, float]]:
    """Each with its seconds before and now. The one that grew most comes first."""
    old, new = metric_values(before), metric_values(now)
    parts = [
        (part, old[name], new[name]) for part, name in PARTS.items() if name in old.keys() & new
    ]
    return sorted(parts, key=lambda part: part[1] - part[2])


def _recovery_part(before: Measurement, now: Measurement) -> str:
    parts = recovery_parts(before, now)
    gains = [is_ - was for _, was, is_ in parts]
    if len(gains) < 2 or gains[0] <= 2 * max(0.0, gains[1]):
        return f"{NO_STAGE}: no part of the recovery grew much more than the others"
    part, was, is_ = parts[0]
    return f"recovery, {part}: {was:.1f} → {is_:.1f} s"


def _pressure(before: Measurement, now: Measurement) -> Iterator[str]:
    """Only what has grown by half, and by enough to matter."""
    for name, title, least in (
        ("spilled_bytes", "spilled a round", _MB),
        ("peak_object_store_bytes", "peak object store", 100 * _MB),
        (PEAK_MEMORY, "peak memory", 100 * _MB),
        ("store_cpu_share", "the S3 store's share of the CPU", 0.05),
    ):
        was, is_ = metric_value(before, name), metric_value(now, name)
        if was is not None and is_ is not None and is_ - was > max(least, was / 2):
            in_bytes = f"{number(was / _MB)} → {number(is_ / _MB)} MB"
            yield f"{title} {in_bytes if name.endswith('bytes') else f'{was:.0%} → {is_:.0%}'}"


def other_versions(before: Run, now: Run) -> Iterator[str]:
    for name, version in before.versions.items():
        if now.versions.get(name, version) != version:
            yield f"{name} {version} → {now.versions[name]}"


def _other_code(before: Run, now: Run) -> Iterator[str]:
    yield from other_versions(before, now)
    was, is_ = before.commit or "", now.commit or ""
    # Either may be abbreviated, or unknown.
    if not was.startswith(is_) and not is_.startswith(was):
        yield f"commit {short_commit(was)} → {short_commit(is_)}"
