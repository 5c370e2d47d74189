"""What each stage of the work cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_raytrain.model.measurement import Round, Stages
from pytest_raytrain.model.readings import cpu_share
from pytest_raytrain.model.result import Kind

# Stands for a producer that is not Ray Data, of which only the wait for it can be seen.
LOADER = "loader"
# Of a round. Datasets that run side by side can add up to more start-up than it has time.
_LEAST_RUNNING = 0.1


@dataclass(frozen=True)
class Cost:
    kind: Kind
    seconds: float
    """A row, over all tasks or ranks."""
    lanes: float
    """How many of those seconds pass in one second of the round."""


def stages_in(rounds: Sequence[Round]) -> list[Stages]:
    return [round_.stages for round_ in rounds if round_.stages]


def costs(round_: Round) -> dict[str, Cost]:
    if (stages := round_.stages) is None:
        return {}
    start_up = stages.start_up or {}
    running_s = max(round_.seconds - sum(start_up.values()), _LEAST_RUNNING * round_.seconds)
    tasks = max(1.0, sum([*stages.read.values(), *stages.preprocess.values()]) / running_s)
    groups: list[tuple[Kind, dict[str, float], int, float]] = [
        ("start-up", start_up, 1, 1.0),
        ("reading", stages.read, 1, tasks),
        ("preprocessing", stages.preprocess, 1, tasks),
        ("consumer", stages.consumer, stages.ranks, stages.ranks),
    ]
    if not stages.read and not stages.preprocess:
        computing = round_.machine is not None and cpu_share(round_.machine) >= 0.5
        kind: Kind = "preprocessing" if computing else "reading"
        groups.insert(0, (kind, {LOADER: stages.starved}, stages.ranks, stages.ranks))
    found: dict[str, Cost] = {}
    for kind, group, times, lanes in groups:
        for name, seconds in group.items():
            own = f"{name} ({kind})" if name in found else name
            found[own] = Cost(kind, seconds * times / round_.rows, lanes)
    return found


def mean_costs(rounds: Sequence[Round]) -> dict[str, Cost]:
    """Over the rounds that have stages. A stage that one of them lacks cost nothing there."""
    known = [(found, round_.rows) for round_ in rounds if (found := costs(round_))]
    means = {}
    for name in dict.fromkeys(name for found, _ in known for name in found):
        own = [found[name] for found, _ in known if name in found]
        seconds = sum(found[name].seconds * rows for found, rows in known if name in found)
        kinds = [cost.kind for cost in own]
        means[name] = Cost(
            kind=max(kinds, key=kinds.count),
            seconds=seconds / sum(rows for _, rows in known),
            lanes=fmean(cost.lanes for cost in own),
        )
    return means
