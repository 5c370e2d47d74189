"""A pipeline as the things that can be full: a loop, threads, an operator's tasks, or the cores.

Each has some lanes, and every row needs some of their seconds. So each sets a least time for a
row, and the longest of those is the pipeline's. All seconds here are for one row that arrived.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from pytest_raytrain.explain.phases import Lead, leads, serial_stages, stages_beside
from pytest_raytrain.explain.stages import LOADER, PRODUCERS, mean_costs, stages_in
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
    SCHEDULING,
    STEP,
)

Seconds = dict[str, float]
"""The seconds of each stage, by its name."""

# A limit that needs less than this part of a row's time is left out.
_NOTHING = 1e-9
# These fields of an operator add up over rounds.
_SUMS = (
    "cpu_s",
    "blocks",
    "used_blocks",
    "tasks",
    "blocks_in",
    "rows_in",
    "submitted_s",
    "backpressure_s",
)


@dataclass(frozen=True, eq=False)
class Limit:
    of: Literal["loop", "iterator", "threads", "tasks", "cpus", "cores", "gil", "loader"]
    """`cpus` are those that Ray's tasks reserve, and `cores` are the machine's."""
    lanes: float
    seconds: Seconds
    overhead: Seconds = field(default_factory=dict)
    """Ray's own time, by the first stage of the tasks that it is for. The cores' has no name."""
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


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    row_s: float
    """The measured time of one row."""
    kinds: dict[str, Kind]
    wall: Seconds
    cpu: Seconds
    """The wall and CPU times are summed over all tasks or ranks."""
    serial: Seconds
    """The stages that come on top of the limits: those of a start, and a job's shorter phases."""
    has_phases: bool
    leads: dict[str, Lead]
    beside: set[str]
    """These stages were never on a job's critical path."""
    ranks: int
    queued: float
    """The seconds for which our threads waited for a core, for each second that they ran."""
    starts: float
    """The part of a pass, an epoch or a job that one row is. It is 0 in a stream."""
    first_batch_s: float
    """The wait for the first batch of each pass, epoch or job."""
    limits: Sequence[Limit] = ()

    def limit(self, of: str) -> Limit | None:
        return next((limit for limit in self.limits if limit.of == of), None)

    @property
    def starved(self) -> float | None:
        """The share of the time in which the loop waited for a batch, or None without a loop."""
        if (loop := self.limit("loop")) is None:
            return None
        return max(0.0, 1 - (loop.row_s + self.serial.get(OUTSIDE[1], 0.0)) / self.row_s)

    @property
    def running_s(self) -> float:
        """A row's time without what is serial. The gaps between tasks are a part of running."""
        serial_s = sum(self.serial.values()) - self.serial.get(SCHEDULING[1], 0.0)
        return max(self.row_s - serial_s, self.row_s / 20)

    def computing(self, stage: str) -> float | None:
        """Returns the share of a stage's time in which it used a core, if that is known."""
        if stage not in self.cpu or not self.wall[stage]:
            return None
        return min(1.0, self.cpu[stage] / self.wall[stage])

    def wall_of(self, *names: str) -> Seconds:
        return {name: self.wall[name] for name in names if name in self.wall}


def pipeline_of(rounds: Sequence[Round], *, on_one_machine: bool) -> Pipeline:
    """Builds the pipeline. On several machines the readings give no total for the cores."""
    rows, costs = sum(round_.rows for round_ in rounds), mean_costs(rounds)
    staged, readings = stages_in(rounds), readings_of(rounds)
    ranks = max((stages.ranks for stages in staged), default=1)
    wall, cpu = {name: cost.seconds for name, cost in costs.items()}, Seconds()
    operators = _merged_operators(staged, rows)
    for operator in operators:
        names = [name for name in operator.stages if wall.get(name)]
        whole_s, used = sum(wall[name] for name in names), _part_used(operator)
        # Ray reads the CPU time of a whole task, so its stages share that by their wall times.
        cpu |= {name: used * operator.cpu_s * wall[name] / whole_s for name in names}
        wall |= {name: used * wall[name] for name in names}
    for name in wall.keys() & {name for stages in staged for name in stages.consumer_cpu or ()}:
        spent_s = sum((stages.consumer_cpu or {}).get(name, 0.0) for stages in staged)
        cpu[name] = min(wall[name], spent_s / rows)
    serial = {name: wall[name] for name, cost in costs.items() if cost.kind == "start-up"}
    if OUTSIDE[1] in wall:
        serial[OUTSIDE[1]] = wall[OUTSIDE[1]] / ranks
    phases = [phase for stages in staged for phase in stages.phases or ()]
    serial |= serial_stages(phases, costs, rows)
    starts = sum(bool(stages.phases) or PLANNING[1] in (stages.start_up or {}) for stages in staged)
    ran = sum(reading.own for reading in readings)
    pipeline = Pipeline(
        row_s=sum(round_.seconds for round_ in rounds) / rows,
        kinds={name: cost.kind for name, cost in costs.items()},
        wall=wall,
        cpu=cpu,
        serial=serial,
        has_phases=bool(phases),
        leads=leads(phases, rows),
        beside=stages_beside(phases),
        ranks=ranks,
        queued=sum(reading.waited or 0.0 for reading in readings) / ran if ran else 0.0,
        starts=starts / rows,
        first_batch_s=sum(sum(round_.samples.get(FIRST_BATCH, ())) for round_ in rounds) / rows,
    )
    threads = max((stages.collate_threads or 1 for stages in staged), default=1)
    limits = [*_consumer_limits(pipeline, threads), *_operator_limits(pipeline, operators)]
    # The other producers are timed blocks in a loader, or operators whose cap Ray does not tell.
    known = {LOADER, *serial}.union(
        *(operator.stages for operator in operators if operator.most_tasks)
    )
    if others := [name for name in wall if costs[name].kind in PRODUCERS and name not in known]:
        lanes = max(ranks, *(costs[name].lanes for name in others))
        limits.append(Limit("tasks", lanes, pipeline.wall_of(*others)))
    if on_one_machine and readings:
        limits.append(_cores_limit(pipeline, rounds, operators))
    real_limits = [limit for limit in limits if limit.row_s > _NOTHING * pipeline.row_s]
    return replace(pipeline, limits=real_limits)


def _part_used(operator: Operator) -> float:
    """Returns the part of its blocks that arrived. Those that lengthen a queue cost no row."""
    return operator.used_blocks / operator.blocks if operator.blocks else 1.0


def _merged_operators(staged: Sequence[Stages], rows: int) -> list[Operator]:
    """Returns each operator once, with its latest settings and with its seconds for one row."""
    by_stages: dict[tuple[str, ...], list[Operator]] = {}
    for stages in staged:
        for operator in stages.operators or ():
            by_stages.setdefault(tuple(operator.stages), []).append(operator)
    # The rounds begin and end in the midst of a block, so the rows that were drawn correct that.
    drawn = sum(stages.rows_drawn or 0.0 for stages in staged)
    delivered = sum(stages.rows_delivered or 0.0 for stages in staged)
    merged = []
    for records in by_stages.values():
        totals = {
            name: sum(getattr(operator, name) or 0.0 for operator in records) / rows
            for name in _SUMS
        }
        if drawn and delivered:
            totals["used_blocks"] *= drawn / delivered
        merged.append(records[-1].but(**totals))
    return merged


def _consumer_limits(pipeline: Pipeline, threads: int) -> list[Limit]:
    ranks, kinds, elsewhere = pipeline.ranks, pipeline.kinds, (*ITERATOR_STAGES, *pipeline.serial)
    in_the_loop = [name for name in kinds if kinds[name] == "consumer" and name not in elsewhere]
    return [
        Limit("loop", ranks, pipeline.wall_of(*in_the_loop)),
        # Ray's collating threads also fetch and batch, but do that one at a time.
        Limit("threads", ranks * threads, pipeline.wall_of(FETCH, BATCH, FORMAT, COLLATE)),
        Limit("iterator", ranks, pipeline.wall_of(FETCH, BATCH)),
        Limit("iterator", ranks, pipeline.wall_of(COPY)),
        Limit("loader", ranks, pipeline.wall_of(LOADER)),
    ]


def _operator_limits(pipeline: Pipeline, operators: list[Operator]) -> list[Limit]:
    limits, reserved, reserved_idly = [], Seconds(), Seconds()
    for operator in operators:
        work = pipeline.wall_of(*(name for name in operator.stages if name not in pipeline.serial))
        if not work:
            continue
        submitted_s = _part_used(operator) * operator.submitted_s
        idle = {next(iter(work)): max(0.0, submitted_s - sum(work.values()))}
        if lanes := operator.most_tasks:
            if pipeline.starts and operator.tasks:  # A pass may have fewer tasks in all.
                lanes = min(lanes, max(1.0, operator.tasks / pipeline.starts))
            limits.append(Limit("tasks", lanes, work, overhead=idle, operator=operator))
        if not operator.fixed_pool:
            reserved |= {name: operator.num_cpus * seconds for name, seconds in work.items()}
            reserved_idly |= {name: operator.num_cpus * seconds for name, seconds in idle.items()}
    if free_cpus := max((operator.free_cpus for operator in operators), default=0.0):
        limits.append(Limit("cpus", free_cpus, reserved, overhead=reserved_idly))
    return limits


def _cores_limit(pipeline: Pipeline, rounds: Sequence[Round], operators: list[Operator]) -> Limit:
    readings = readings_of(rounds)
    weights = [lasted_s(round_) for round_ in rounds if round_.machine]
    ours = fmean([reading.own for reading in readings], weights)
    left = fmean([reading.cpus - reading.others - reading.steal for reading in readings], weights)
    seconds = {name: cpu_s for name, cpu_s in pipeline.cpu.items() if name not in pipeline.serial}
    if not pipeline.wall:
        seconds = {STEP[1]: ours * pipeline.row_s}
    # An embedded store works only for the reads.
    shares = [share for round_ in rounds for share in round_.samples.get("store_cpu_share", ())]
    if shares and (reads := [name for name in seconds if pipeline.kinds.get(name) == "reading"]):
        store_s = fmean(shares) * readings[0].cpus * pipeline.row_s
        seconds[max(reads, key=pipeline.wall.__getitem__)] += store_s
    ahead_s = sum((1 - _part_used(operator)) * operator.cpu_s for operator in operators)
    overhead_s = max(0.0, ours * pipeline.row_s - ahead_s - sum(seconds.values()))
    return Limit("cores", max(ours, left, 0.01), seconds, overhead={"": overhead_s})
