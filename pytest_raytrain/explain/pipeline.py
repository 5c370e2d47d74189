"""A pipeline as the things that can be full: a loop, threads, an operator's tasks, or the cores.

Each has some lanes, and every row needs some of their seconds. So each sets a least time for a
row, and the longest of those is the pipeline's. All seconds here are for one row that arrived.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from pytest_raytrain.explain import stages
from pytest_raytrain.model.figures import lasted_s
from pytest_raytrain.model.measurement import FIRST_BATCH, Operator, Round, Stages
from pytest_raytrain.model.readings import readings_of
from pytest_raytrain.model.result import Kind
from pytest_raytrain.model.stage_seconds import (
    BATCH,
    COLLATE,
    COPY,
    FETCH,
    FORMAT,
    ITERATOR_STAGES,
    OUTSIDE,
    PLANNING,
    STEP,
)

Seconds = dict[str, float]
"""By stage."""

# A limit that needs less than this part of a row's time is none.
_NOTHING = 1e-9


@dataclass(frozen=True, eq=False)
class Limit:
    of: Literal["loop", "iterator", "threads", "tasks", "cpus", "cores", "gil", "loader"]
    """`cpus` are those that Ray's tasks reserve, and `cores` are the machine's."""
    lanes: float
    seconds: Seconds
    overhead: Seconds = field(default_factory=dict)
    """Ray's own, by the first stage of the tasks that it is for. That of the cores has no name."""
    operator: Operator | None = None

    @property
    def work_s(self) -> float:
        return sum(self.seconds.values())

    @property
    def overhead_s(self) -> float:
        return sum(self.overhead.values())

    @property
    def row_s(self) -> float:
        return (self.work_s + self.overhead_s) / self.lanes

    @property
    def largest(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)


@dataclass(frozen=True)
class Pipeline:
    row_s: float
    """As measured."""
    kinds: dict[str, Kind]
    wall: Seconds
    cpu: Seconds
    """These two are over all tasks or ranks."""
    serial: Seconds
    """Nothing else runs meanwhile, as during a start."""
    ranks: int
    queued: float
    """For each second that our threads ran, the seconds for which they waited for a core."""
    starts: float
    """The part of a pass, an epoch or a job that one row is. It is 0 in a stream."""
    first_batch_s: float
    """The waits for those to give their first batch."""
    limits: list[Limit] = field(default_factory=list)

    def limit(self, of: str) -> Limit | None:
        return next((limit for limit in self.limits if limit.of == of), None)


def pipeline_of(rounds: Sequence[Round], *, on_one_machine: bool) -> Pipeline:
    """The readings of several machines are those of a typical one, and so give no totals."""
    rows, costs = sum(round_.rows for round_ in rounds), stages.mean_costs(rounds)
    staged = stages.stages_in(rounds)
    ranks = max((found.ranks for found in staged), default=1)
    wall, cpu = {name: cost.seconds for name, cost in costs.items()}, Seconds()
    operators = _merged(staged, rows)
    cpu_ahead_s = 0.0
    for operator in operators:
        names = [name for name in operator.stages if wall.get(name)]
        whole_s = sum(wall[name] for name in names)
        used = _part_used(operator)
        cpu_ahead_s += (1 - used) * operator.cpu_s
        # Ray reads the CPU time of a whole task, so its stages share that by their wall times.
        cpu |= {name: used * operator.cpu_s * wall[name] / whole_s for name in names}
        wall |= {name: used * wall[name] for name in names}
    for name in wall.keys() & {name for found in staged for name in found.consumer_cpu or ()}:
        spent_s = sum((found.consumer_cpu or {}).get(name, 0.0) for found in staged)
        cpu[name] = min(wall[name], spent_s / rows)
    serial = {name: wall[name] for name, cost in costs.items() if cost.kind == "start-up"}
    if OUTSIDE[1] in wall:
        serial[OUTSIDE[1]] = wall[OUTSIDE[1]] / ranks
    row_s = sum(round_.seconds for round_ in rounds) / rows
    kinds = {name: cost.kind for name, cost in costs.items()}
    starts = sum(PLANNING[1] in (found.start_up or {}) for found in staged) / rows
    first_batch_s = sum(sum(round_.samples.get(FIRST_BATCH, ())) for round_ in rounds) / rows
    found = Pipeline(row_s, kinds, wall, cpu, serial, ranks, _queued(rounds), starts, first_batch_s)
    threads = max((found.collate_threads or 1 for found in staged), default=1)
    limits = [*_of_the_consumer(found, threads), *_of_the_producers(found, operators)]
    if unknown := _unknown_producers(found, operators):
        limits.append(Limit("tasks", max(ranks, *(costs[name].lanes for name in unknown)), unknown))
    if on_one_machine and (cores := _of_the_cores(found, rounds, cpu_ahead_s)):
        limits.append(cores)
    found.limits.extend(limit for limit in limits if limit.row_s > _NOTHING * row_s)
    return found


def _part_used(operator: Operator) -> float:
    """The work on blocks that only lengthen a queue is no cost of the rows that arrived."""
    return operator.used_blocks / operator.blocks if operator.blocks else 1.0


def _merged(staged: Sequence[Stages], rows: int) -> list[Operator]:
    """Each operator once, with its latest settings and with its seconds for one row."""
    of_all_rounds = [operator for found in staged for operator in found.operators or ()]
    # The rounds begin and end in the midst of a block.
    drawn = sum(found.rows_drawn or 0.0 for found in staged)
    delivered = sum(found.rows_delivered or 0.0 for found in staged)
    latest = {tuple(operator.stages): operator for operator in of_all_rounds}
    merged = []
    for last in latest.values():
        own = [operator for operator in of_all_rounds if operator.stages == last.stages]
        totals = {
            name: sum(getattr(operator, name) for operator in own) / rows
            for name in ("cpu_s", "blocks", "used_blocks", "tasks", "submitted_s", "backpressure_s")
        }
        if drawn and delivered:
            totals["used_blocks"] *= drawn / delivered
        merged.append(last.but(**totals))
    return merged


def _queued(rounds: Sequence[Round]) -> float:
    readings = readings_of(rounds)
    ran = sum(reading.own for reading in readings)
    return sum(reading.waited or 0.0 for reading in readings) / ran if ran else 0.0


def _some(seconds: Mapping[str, float], names: Sequence[str]) -> Seconds:
    return {name: seconds[name] for name in names if name in seconds}


def _of_the_consumer(found: Pipeline, threads: int) -> list[Limit]:
    elsewhere = (*ITERATOR_STAGES, *found.serial)
    in_the_loop = [
        name for name, kind in found.kinds.items() if kind == "consumer" and name not in elsewhere
    ]
    return [
        Limit("loop", found.ranks, _some(found.wall, in_the_loop)),
        # Ray's collating threads also fetch and batch, but do that one at a time.
        Limit("threads", found.ranks * threads, _some(found.wall, [FETCH, BATCH, FORMAT, COLLATE])),
        Limit("iterator", found.ranks, _some(found.wall, [FETCH, BATCH])),
        Limit("iterator", found.ranks, _some(found.wall, [COPY])),
        Limit("loader", found.ranks, _some(found.wall, [stages.LOADER])),
    ]


def _of_the_producers(found: Pipeline, operators: list[Operator]) -> list[Limit]:
    limits, reserved, reserved_idly = [], Seconds(), Seconds()
    for operator in operators:
        own = _some(found.wall, [name for name in operator.stages if name not in found.serial])
        if not own:
            continue
        submitted_s = _part_used(operator) * operator.submitted_s
        idle = {next(iter(own)): max(0.0, submitted_s - sum(own.values()))}
        if lanes := operator.most_tasks:
            if found.starts and operator.tasks:  # A pass may have fewer tasks in all.
                lanes = min(lanes, max(1.0, operator.tasks / found.starts))
            limits.append(Limit("tasks", lanes, own, idle, operator))
        if not operator.fixed_pool:
            reserved |= {name: operator.num_cpus * seconds for name, seconds in own.items()}
            reserved_idly |= {name: operator.num_cpus * seconds for name, seconds in idle.items()}
    if free_cpus := max((operator.free_cpus for operator in operators), default=0.0):
        limits.append(Limit("cpus", free_cpus, reserved, reserved_idly))
    return limits


def _unknown_producers(found: Pipeline, operators: list[Operator]) -> Seconds:
    """A timed block in a loader, or an operator of which Ray does not say what it may run."""
    known = {name for operator in operators if operator.most_tasks for name in operator.stages}
    return {
        name: found.wall[name]
        for name, kind in found.kinds.items()
        if kind in ("reading", "preprocessing") and name not in {*known, stages.LOADER}
    }


def _of_the_cores(found: Pipeline, rounds: Sequence[Round], cpu_ahead_s: float) -> Limit | None:
    read = [(round_.machine, lasted_s(round_)) for round_ in rounds if round_.machine]
    if not read:
        return None
    readings, weights = zip(*read, strict=True)
    ours = fmean([reading.own for reading in readings], weights)
    left = fmean([reading.cpus - reading.others - reading.steal for reading in readings], weights)
    seconds = dict(found.cpu) if found.wall else {STEP[1]: ours * found.row_s}
    # An embedded store works only for the reads.
    shares = [share for round_ in rounds for share in round_.samples.get("store_cpu_share", ())]
    if shares and (reads := [name for name in seconds if found.kinds.get(name) == "reading"]):
        store_s = fmean(shares) * readings[0].cpus * found.row_s
        seconds[max(reads, key=found.wall.__getitem__)] += store_s
    overhead_s = max(0.0, ours * found.row_s - cpu_ahead_s - sum(seconds.values()))
    return Limit("cores", max(ours, left, 0.01), seconds, {"": overhead_s})
