"""Times the stages of one execution of a dataset, from what Ray records of each block."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from pytest_raytrain.model.critical_path import TimedOperator, phases_of
from pytest_raytrain.model.stage_seconds import (
    FILLING,
    PLANNING,
    PREPROCESS,
    SCHEDULING,
    START_UP,
    STARTING,
    LimitSums,
    OperatorTotals,
    PhaseKey,
    PhaseTotals,
    Span,
    Stage,
    StageSeconds,
    StageTotals,
    add,
    covered_s,
)
from pytest_raytrain.process.clock import unix_time
from pytest_raytrain.ray_compat.datasets.operators import flow_of, limits_of, operator_kind
from pytest_raytrain.ray_compat.datasets.stage_names import named_parts, without_splitting
from pytest_raytrain.ray_compat.feature import Feature, if_told

OPERATORS = Feature("the stages of Ray Data's operators")
# This many of the blocks that were counted before may overlap the new ones.
_OVERLAPPING_BLOCKS = 8


class BlockTimes:
    """It is made once Ray has planned the dataset. An operator goes by its last stage's name."""

    def __init__(self, executor: Any, began_at: float, counted: set[Span]) -> None:
        """All executions share `counted`, since one may pass on the blocks that another made."""
        self._executor, self._counted, self._planned_at = executor, counted, unix_time()
        planning_s = self._planned_at - began_at
        self._of_blocks = StageTotals(seconds={PLANNING: planning_s, FILLING: planning_s})
        self._blocks_seen: Counter[str] = Counter()
        self._spans: dict[str, list[Span]] = {}
        self._timed_apart: dict[str, tuple[str, ...]] = {}
        """Only an operator's blocks show which of its stages Ray times apart."""
        self._flows: dict[tuple[str, ...], OperatorTotals] = {}
        self._rows_delivered = 0.0
        self._keys: dict[Any, list[str]] = {}
        """Each of Ray's operators has the names of its parts, in the order in which they run."""

    def totals(self) -> StageTotals:
        """Counts the blocks that are new, and returns the totals since the execution began."""
        self._count_operators()
        operators = self._spans.items()
        listings = {name: spans for name, spans in operators if operator_kind(name) == START_UP}
        seconds = between_blocks(self._planned_at, list(self._spans.values()))
        seconds |= shared_listing(listings)
        return self._of_blocks.plus(
            StageTotals(seconds=seconds, operators=self._flows, rows_delivered=self._rows_delivered)
        )

    def spans_of_rows(self) -> list[list[Span]]:
        """Returns when each counted block was being made, by the operators that make rows."""
        operators = self._spans.items()
        return [spans for name, spans in operators if spans and operator_kind(name) != START_UP]

    @OPERATORS.or_else(None)
    def phases(self) -> dict[PhaseKey, PhaseTotals]:
        """Returns the phases of the blocks that have been counted."""
        last = list(self._executor._topology)[-1]
        return phases_of(self._timed_until(last))

    def _timed_until(self, operator: Any) -> list[TimedOperator]:
        """Returns the operator, or for one that made no blocks those whose blocks it passed on."""
        last = [
            timed for feeding in operator.input_dependencies for timed in self._timed_until(feeding)
        ]
        for key in self._keys.get(operator, ()):
            if spans := self._spans[key]:
                stages, is_listing = self._timed_apart[key], operator_kind(key) == START_UP
                last = [
                    TimedOperator(stages=stages, spans=spans, inputs=last, is_listing=is_listing)
                ]
        return last

    @OPERATORS.or_else(None)
    def _count_operators(self) -> None:
        keys: dict[Any, list[str]] = {}
        for operator, names, blocks in named_parts(self._executor):
            self._count_blocks(operator, names, blocks)
            keys.setdefault(operator, []).append(names[-1])
            stages = self._timed_apart.get(names[-1])
            if stages and (flow := flow_of(self._executor, operator)):
                # The last operator's rows are the dataset's.
                self._flows[stages], self._rows_delivered = flow
        self._keys = keys

    def _count_blocks(self, operator: Any, names: list[str], blocks: list[Any]) -> None:
        key, unseen = names[-1], blocks[self._blocks_seen[names[-1]] :]
        self._blocks_seen[key] += len(unseen)
        spans = self._spans.setdefault(key, [])
        earlier, count, cpu_s, seconds = len(spans), 0, 0.0, StageSeconds()
        for stats in filter(None, (block.exec_stats for block in unseen)):
            if (identity := (stats.start_time_s, stats.end_time_s)) in self._counted:
                continue
            self._counted.add(identity)
            costs = block_costs(names, stats)
            add(seconds, costs)
            count, cpu_s = count + 1, cpu_s + (stats.cpu_time_s or 0.0)
            self._timed_apart[key] = tuple(stage.name for stage in costs)
            # Ray 2.55 has only each machine's own clock.
            if start := if_told(stats, "start_unix_time_s"):
                spans.append((start, start + sum(costs.values())))
        if count:
            recent = spans[max(0, earlier - _OVERLAPPING_BLOCKS) :]
            totals = OperatorTotals(
                cpu_s=cpu_s,
                limits=LimitSums().plus(limits_of(self._executor, operator), times=count),
                at_once={_most_at_once(recent): 1} if recent else {},
            )
            gained = StageTotals(seconds=seconds, operators={self._timed_apart[key]: totals})
            self._of_blocks = self._of_blocks.plus(gained)


def block_costs(names: Sequence[str], stats: Any) -> StageSeconds:
    """Splits one block's time among the stages that were fused to make it."""
    whole = (stats.wall_time_s or 0.0) + (stats.block_ser_time_s or 0.0)
    parts = list(if_told(stats, "stage_time_s") or ())
    names = without_splitting(names)
    if len(parts) < len(names):
        kinds = {operator_kind(name) for name in names[:1] + names[-1:]}
        return {Stage(kinds.pop() if len(kinds) == 1 else PREPROCESS, "->".join(names)): whole}
    # The last stage also gets the steps that have no name, and the storing of the block.
    earlier = parts[: len(names) - 1]
    return {
        Stage(operator_kind(name), name): seconds
        for name, seconds in zip(names, [*earlier, whole - sum(earlier)], strict=True)
    }


def between_blocks(began: float, operators: Sequence[Sequence[Span]]) -> StageSeconds:
    """Returns the time in which none of a dataset's tasks was making a block."""
    operators = [spans for spans in operators if spans]
    if not operators:
        return {}
    firsts = {min(spans) for spans in operators}
    gaps, busy_until = {STARTING: 0.0, SCHEDULING: 0.0}, began
    for start, end in sorted(span for spans in operators for span in spans):
        gaps[STARTING if (start, end) in firsts else SCHEDULING] += max(0.0, start - busy_until)
        busy_until = max(busy_until, end)
    return gaps | {FILLING: max(0.0, min(end for _, end in operators[-1]) - began)}


def shared_listing(listings: Mapping[str, Sequence[Span]]) -> StageSeconds:
    """Start-up counts as serial, so this takes off the time that several listings had in common."""
    alone_s = {name: sum(end - start for start, end in spans) for name, spans in listings.items()}
    if len(alone_s) < 2 or not (total_s := sum(alone_s.values())):
        return {}
    part = covered_s(span for spans in listings.values() for span in spans) / total_s
    return {Stage(START_UP, name): (part - 1) * seconds for name, seconds in alone_s.items()}


def _most_at_once(spans: Sequence[Span]) -> int:
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in changes))
