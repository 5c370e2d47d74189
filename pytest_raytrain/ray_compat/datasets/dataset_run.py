"""One execution of a dataset, from its planning until it ends."""

import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_raytrain.model.executions import ExecutedOperator, Execution
from pytest_raytrain.process.clock import monotonic, unix_time
from pytest_raytrain.ray_compat.datasets.lines import identity, users_line
from pytest_raytrain.ray_compat.datasets.mail import MAIL
from pytest_raytrain.ray_compat.datasets.operators import part_through
from pytest_raytrain.ray_compat.datasets.stage_names import lines_of_stages
from pytest_raytrain.ray_compat.datasets.steps import STEPS, Step, StepTallies
from pytest_raytrain.ray_compat.datasets.tallies import TALLIES, CountBlock, Tally
from pytest_raytrain.ray_compat.feature import Feature, if_told
from pytest_raytrain.text import digest, printable

_LOGICAL = "ray.data._internal.logical.operators"
PLANS = Feature(
    "the rows of reads and writes",
    plan="ray.data._internal.planner.planner:Planner.get_plan_fn",
    write=f"{_LOGICAL}.write_operator:Write",
    read=f"{_LOGICAL}.read_operator:Read",
    in_memory=f"{_LOGICAL}.from_operators:AbstractFrom",
    count=f"{_LOGICAL}.count_operator:Count",
    users_map=f"{_LOGICAL}.map_operator:AbstractUDFMap",
)
RECORDS = Feature("the figures of each operator")
# Ray 2.55 has no such operator, so it goes by its name.
_READ_FILES = "ReadFiles"
# These pass their input's blocks on, with the time that it took to make them.
_PASSING_ON = ("LimitOperator", "UnionOperator", "OutputSplitter")


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """What is known of an execution at one moment. It can be sent to another process."""

    id: str
    execution: Execution
    began: float
    """This is on the clock of the process that ran the dataset."""
    has_ended: bool
    writes: bool
    written: int | None
    """The written rows are by the listener's `count_written`, and None if they are unknown."""
    part_through: float
    """This part of its sources' rows waits in no queue. It ends as 1, or as 0 on failure."""
    is_from_a_worker: bool = False
    sources: dict[str, int] | None
    """Each source has the rows that it gave, by a digest that is the same in each execution."""
    stages: dict[str, str]
    """Each read and each of the user's functions has its name, by a digest of all that feeds it."""
    steps: list[Step] = field(default_factory=list)
    """It has steps only if a listener asked for them to be counted."""
    is_complete: bool = False
    """Whether it ran to its end."""
    dataset: str | None = None
    """A trainer names each of its datasets."""


class DatasetRun:
    def __init__(self, count_written: CountBlock | None, tasks_to_count: float = 0) -> None:
        self.executor: Any = None
        """Ray's executor is held only while the dataset runs."""
        self.began_at = unix_time()
        self.write: Tally | None = None
        self.last_sighting: Sighting | None = None
        self.has_failed = False
        self._id, self._began, self._place = uuid.uuid4().hex, monotonic(), users_line()
        self._count_written = count_written
        self._reads: list[tuple[str, Tally]] = []
        self._in_memory: list[tuple[str, Any]] = []
        """The reads and the operators over data in memory are the sources. Each has its digest."""
        self._writes = self._is_count = False
        self._digests: dict[int, str] = {}
        self._stages: dict[str, str] = {}
        self._steps = StepTallies(tasks_to_count) if tasks_to_count and MAIL.available else None

    def to_plan(self, logical: Any) -> Any:
        """Returns the step that Ray is to plan in place of this one."""
        return (self._steps and self._steps.with_counted_calls(logical)) or logical

    @PLANS.or_else(None)
    def planned(self, physical: Any, logical: Any, _inputs: object, context: Any) -> None:
        """Notes that Ray has made an operator of a step. It plans a step after all that feed it."""
        _time_stages_apart(context)
        inputs = [self._digests.get(id(step)) for step in logical.input_dependencies]
        key = self._digests[id(logical)] = digest([logical.name, identity(logical), inputs])
        is_read = isinstance(logical, PLANS.read) or type(logical).__name__ == _READ_FILES
        if isinstance(logical, PLANS.write):
            self._writes, self.write = True, _tally(physical, logical, self._count_written)
        elif is_read and (tally := _tally(physical, logical, None)):
            self._reads.append((key, tally))
        elif isinstance(logical, PLANS.in_memory):
            self._in_memory.append((key, physical))
        self._is_count |= isinstance(logical, PLANS.count)
        if is_read or isinstance(logical, PLANS.users_map):
            self._stages[key] = printable(logical.name)
        if self._steps:
            self._steps.planned(physical, logical, key)

    def sighting(self, *, has_ended: bool = False, with_sources: bool = True) -> Sighting:
        """The rows of the sources take a request for each task since the last sighting."""
        executor = self.executor
        if self.last_sighting:
            return self.last_sighting
        is_updated = self._update_tallies(is_last=has_ended, with_sources=with_sources)
        is_counted = is_updated and PLANS.works and TALLIES.works
        sources = self._sources() if is_counted and executor and with_sources else None
        write = self.write if is_counted else None
        operators = (_operators(executor) if executor else None) or []
        if self._writes and operators:
            operators[-1] = replace(operators[-1], rows=write.rows if write else None, bytes=None)
        # A count's own output is one row, which holds the number.
        delivering = operators[:-1] if self._is_count else operators
        rows_out = delivering[-1].rows if delivering else None
        if self._writes or not PLANS.works:
            rows_out = write.rows if write else None
        part = float(not self.has_failed) if has_ended or not executor else part_through(executor)
        steps = (self._steps.steps(is_last=has_ended) if self._steps else None) or []
        file, line = self._place or (None, None)
        execution = Execution(
            file=file,
            line=line,
            seconds=monotonic() - self._began,
            rows_in=None if sources is None else sum(sources.values()),
            rows_out=rows_out,
            operators=operators if PLANS.works else [],
            stage_lines=(lines_of_stages(executor) if executor else None) or {},
        )
        return Sighting(
            id=self._id,
            execution=execution,
            began=self._began,
            has_ended=has_ended,
            writes=self._writes,
            written=write.counted if write else None,
            part_through=part,
            sources=sources,
            stages=self._stages,
            steps=steps if is_counted and STEPS.works else [],
            is_complete=bool(has_ended and steps and _is_complete(executor)),
            dataset=_dataset_name(executor) if steps and executor else None,
        )

    def end(self) -> None:
        self.last_sighting = self.sighting(has_ended=True)

    def release(self) -> None:
        """Ray's objects hold the dataset's blocks, and a listener may keep this one for long."""
        self.executor, self._in_memory = None, []

    @MAIL.or_else(False)
    def _update_tallies(self, *, is_last: bool, with_sources: bool) -> bool:
        for _, tally in self._reads if with_sources else ():
            tally.update(is_last=is_last)
        if self.write:
            self.write.update(is_last=is_last)
        return True

    @TALLIES.or_else(None)
    def _sources(self) -> dict[str, int]:
        rows = Counter[str]()
        for key, operator in self._in_memory:
            rows[key] += operator.metrics.row_outputs_taken
        for key, tally in self._reads:
            rows[key] += tally.rows
        return dict(rows)


@RECORDS.or_else(None)
def _time_stages_apart(context: Any) -> None:
    """Stages that Ray fuses into one task would otherwise have one time between them."""
    if if_told(context, "per_stage_map_timing") is not None:
        context.per_stage_map_timing = True


@TALLIES.or_else(None)
def _tally(physical: Any, logical: Any, count: CountBlock | None) -> Tally | None:
    filters = type(logical).__name__ == _READ_FILES and logical.get_current_predicate() is not None
    return Tally(physical, count, filters=filters) if MAIL.available else None


@RECORDS.or_else(False)
def _is_complete(executor: Any) -> bool:
    """Ray also calls an execution a success when its consumer has left it early."""
    return bool(list(executor._topology)[-1].has_completed())


@RECORDS.or_else(None)
def _dataset_name(executor: Any) -> str:
    return str(executor._dataset_id)


@RECORDS.or_else(None)
def _operators(executor: Any) -> list[ExecutedOperator]:
    operators = []
    for operator in executor._topology:
        if not operator.input_dependencies:
            continue
        metrics, blocks = operator.metrics, list(operator.get_stats().values())
        spent = [block.exec_stats for part in blocks for block in list(part) if block.exec_stats]
        is_timed = spent and type(operator).__name__ not in _PASSING_ON
        operators.append(
            ExecutedOperator(
                name=printable(operator.name),
                rows=metrics.row_outputs_taken,
                bytes=metrics.bytes_outputs_taken,
                tasks=metrics.num_tasks_finished or None,
                seconds=sum(stats.wall_time_s or 0.0 for stats in spent) if is_timed else None,
            )
        )
    return operators
