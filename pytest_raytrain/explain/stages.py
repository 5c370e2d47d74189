"""What each stage of the work cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, mode

from pytest_raytrain.model.measurement import Round, Stages
from pytest_raytrain.model.readings import cpu_share
from pytest_raytrain.model.result import Kind

# This stage stands for a producer that is not Ray Data, of which only the wait can be seen.
LOADER = "loader"
PRODUCERS = ("reading", "preprocessing")
# At least this part of a round counts as running, since datasets that start side by side can add
# up to more start-up than the round has time.
_LEAST_RUNNING = 0.1


@dataclass(frozen=True)
class Cost:
    kind: Kind
    seconds: float
    """The time for one row, summed over all tasks or ranks."""
    lanes: float
    """How many of those seconds pass in one second of the round."""


def stages_in(rounds: Sequence[Round]) -> list[Stages]:
    return [round_.stages for round_ in rounds if round_.stages]


def costs(round_: Round) -> dict[str, Cost]:
    if (stages := round_.stages) is None:
        return {}
    by_name: dict[str, Cost] = {}

    def add(kind: Kind, group: dict[str, float], *, lanes: float, ranks: int = 1) -> None:
        for name, seconds in group.items():
            unique = f"{name} ({kind})" if name in by_name else name
            by_name[unique] = Cost(kind, seconds * ranks / round_.rows, lanes)

    start_up, ranks = stages.start_up or {}, stages.ranks
    running_s = max(round_.seconds - sum(start_up.values()), _LEAST_RUNNING * round_.seconds)
    tasks = max(1.0, sum([*stages.read.values(), *stages.preprocess.values()]) / running_s)
    if not stages.read and not stages.preprocess:
        computing = round_.machine is not None and cpu_share(round_.machine) >= 0.5
        kind: Kind = "preprocessing" if computing else "reading"
        add(kind, {LOADER: stages.starved}, lanes=ranks, ranks=ranks)
    add("start-up", start_up, lanes=1.0)
    add("reading", stages.read, lanes=tasks)
    add("preprocessing", stages.preprocess, lanes=tasks)
    add("consumer", stages.consumer, lanes=ranks, ranks=ranks)
    return by_name


def mean_costs(rounds: Sequence[Round]) -> dict[str, Cost]:
    """Averages over the rounds that have stages. A stage that a round lacks cost nothing in it."""
    staged = [(by_name, round_.rows) for round_ in rounds if (by_name := costs(round_))]
    total_rows = sum(rows for _, rows in staged)
    means = {}
    for name in dict.fromkeys(name for by_name, _ in staged for name in by_name):
        present = [(by_name[name], rows) for by_name, rows in staged if name in by_name]
        means[name] = Cost(
            kind=mode(cost.kind for cost, _ in present),
            seconds=sum(cost.seconds * rows for cost, rows in present) / total_rows,
            lanes=fmean(cost.lanes for cost, _ in present),
        )
    return means
