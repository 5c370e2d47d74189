"""A job's phases as a pipeline has them: the longest runs, and the others come on top."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_raytrain.explain.stages import Cost
from pytest_raytrain.model.measurement import Phase


class Lead(NamedTuple):
    """A stage can gain only `row_s`, since the job then waits for the branch of `rival`."""

    row_s: float
    rival: str


def serial_stages(
    phases: Sequence[Phase], costs: Mapping[str, Cost], rows: int
) -> dict[str, float]:
    """Returns the seconds a row for which each stage outside the longest phase held the job up."""
    in_phases: dict[str, float] = defaultdict(float)
    shares: dict[str, float] = defaultdict(float)
    for phase in phases:
        names = [name for name in phase.stages if name in costs and costs[name].seconds]
        whole_s = sum(costs[name].seconds for name in names)
        for name in names:
            shares[name] += phase.seconds / rows * costs[name].seconds / whole_s
            if costs[name].kind != "start-up":
                in_phases[name] += phase.seconds
    # A stage is in several phases where it runs twice, or overlaps another only in some rounds.
    longest = max(in_phases, key=lambda name: (in_phases[name], shares[name]), default=None)
    running = {name for phase in phases if longest in phase.stages for name in phase.stages}
    return {name: seconds for name, seconds in shares.items() if name not in running}


def leads(phases: Sequence[Phase], rows: int) -> dict[str, Lead]:
    by_stage: dict[str, Lead] = {}
    for phase in phases:
        if phase.rival:
            for name in phase.stages:
                earlier_s = by_stage[name].row_s if name in by_stage else 0.0
                by_stage[name] = Lead(earlier_s + phase.lead_s / rows, phase.rival)
    return by_stage


def stages_beside(phases: Sequence[Phase]) -> set[str]:
    critical = {name for phase in phases if phase.is_critical for name in phase.stages}
    return {name for phase in phases for name in phase.stages} - critical
