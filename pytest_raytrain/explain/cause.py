"""What a slowdown comes from: the stage or the part of a start, and what else differs."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, NamedTuple

from pytest_raytrain.explain.stages import stages_in
from pytest_raytrain.explain.suspects import Growth, suspects
from pytest_raytrain.gate.comparison import Comparison
from pytest_raytrain.model.deaths import deaths_in
from pytest_raytrain.model.figures import counted_rounds, metric_value, metric_values, sliced_rounds
from pytest_raytrain.model.measurement import (
    FIRST_BATCH,
    PARTS,
    PEAK_MEMORY,
    RECOVERY,
    STARTUP,
    WARM_UP,
    Measurement,
    Run,
)

# Each of these metrics is named only if it grew by more than this.
_PRESSURE = {
    "spilled_bytes": 1e6,
    "peak_object_store_bytes": 1e8,
    PEAK_MEMORY: 1e8,
    "store_cpu_share": 0.05,
}


class Moved(NamedTuple):
    name: str
    before: float
    now: float


@dataclass(frozen=True, kw_only=True)
class Cause:
    of: Literal["throughput", "recovery", "metric"]
    """The figure that got worse."""
    stages: list[Growth] | None = None
    """The stages that grew enough to explain a drop in throughput, or None without stages."""
    part: Moved | None = None
    """The part of a recovery or of a start that explains it, in seconds."""
    pressure: list[Moved]
    """Memory, spilling and the store's load, where they grew by half."""
    deaths: list[Moved]
    """The kinds of workers' deaths of which there are more than in the baseline."""
    versions: dict[str, tuple[str, str]]
    commits: tuple[str, str] | None

    @property
    def stage(self) -> str | None:
        """The one stage that is to blame, if the evidence singles one out."""
        return self.stages[0].stage if self.stages and len(self.stages) == 1 else None


def find_cause(before: Measurement, now: Measurement, comparison: Comparison) -> Cause | None:
    """Returns the cause if something regressed, or looks slower by more than the tolerance."""
    throughput = comparison.throughput
    slower = throughput.verdict == "regressed" or throughput.beyond_tolerance
    if not slower and comparison.verdict != "regressed":
        return None
    usual = deaths_in(before)
    deaths = [Moved(name, usual.get(name, 0), count) for name, count in deaths_in(now).items()]
    cause = Cause(
        of="throughput",
        pressure=_pressure(before, now),
        deaths=[moved for moved in deaths if moved.now > moved.before],
        versions=other_versions(before.runs[-1], now.runs[-1]),
        commits=_other_commits(before.runs[-1], now.runs[-1]),
    )
    if (recovery := comparison.metrics.get(RECOVERY)) and recovery.verdict == "regressed":
        return replace(cause, of="recovery", part=_recovery_part(before, now))
    if not slower:
        return replace(cause, of="metric", part=_start_up_part(before, now, comparison))
    if comparison.sliced:
        stages = suspects(sliced_rounds(before), sliced_rounds(now), slowdown=0.0)
    else:
        stages = suspects(counted_rounds(before), counted_rounds(now), comparison.machine_slowdown)
    return replace(cause, stages=stages)


def _start_up_part(before: Measurement, now: Measurement, comparison: Comparison) -> Moved | None:
    """Returns the part of start-up that explains half of a gated start's regression, if any."""
    old, new = _start_up_seconds(before), _start_up_seconds(now)
    gains = {part: seconds - old[part] for part, seconds in new.items() if part in old}
    for name in (STARTUP, FIRST_BATCH, WARM_UP):
        if gains and name in comparison.metrics and comparison.metrics[name].verdict == "regressed":
            part = max(gains, key=gains.__getitem__)
            lost = (metric_value(now, name) or 0.0) - (metric_value(before, name) or 0.0)
            if gains[part] > lost / 2:
                return Moved(part, old[part], new[part])
    return None


def _start_up_seconds(side: Measurement) -> dict[str, float]:
    """Returns the parts of the warm-up's start, and for a fit the start of its trainer."""
    warm_ups = stages_in([run.warm_up for run in side.runs if run.warm_up])
    timed = [stages.start_up for stages in warm_ups if stages.start_up]
    names = dict.fromkeys(part for start in timed for part in start)
    parts = {part: fmean(start.get(part, 0.0) for start in timed) for part in names}
    if side.of_fits and (trainer_s := metric_value(side, STARTUP)) is not None:
        parts["starting the trainer"] = trainer_s
    return parts


def recovery_parts(before: Measurement, now: Measurement) -> list[Moved]:
    """Returns the parts of a recovery on both sides. The part that grew most comes first."""
    old, new = metric_values(before), metric_values(now)
    parts = [
        Moved(part, old[name], new[name])
        for part, name in PARTS.items()
        if name in old.keys() & new
    ]
    return sorted(parts, key=lambda part: part.before - part.now)


def _recovery_part(before: Measurement, now: Measurement) -> Moved | None:
    parts = recovery_parts(before, now)
    gains = [part.now - part.before for part in parts]
    return parts[0] if len(gains) > 1 and gains[0] > 2 * max(0.0, gains[1]) else None


def _pressure(before: Measurement, now: Measurement) -> list[Moved]:
    grown = []
    for name, least in _PRESSURE.items():
        was, is_ = metric_value(before, name), metric_value(now, name)
        if was is not None and is_ is not None and is_ - was > max(least, was / 2):
            grown.append(Moved(name, was, is_))
    return grown


def other_versions(before: Run, now: Run) -> dict[str, tuple[str, str]]:
    return {
        name: (version, now.versions[name])
        for name, version in before.versions.items()
        if now.versions.get(name, version) != version
    }


def _other_commits(before: Run, now: Run) -> tuple[str, str] | None:
    was, is_ = before.commit or "", now.commit or ""
    # Either commit may be abbreviated, or unknown.
    return None if was.startswith(is_) or is_.startswith(was) else (was, is_)
