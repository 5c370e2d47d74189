"""Turns the sightings of datasets into the executions that a result lists."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pytest_raytrain.model.executions import ExecutedOperator, Execution
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting

Figure = TypeVar("Figure", int, float)

# On an attached cluster, a worker imports the copy that was sent to it.
_UPLOADED = re.compile(r".*/_ray_pkg_[^/]+/")


def relative_to(root: Path, file: str) -> str:
    return str(root / _UPLOADED.sub("", file)).removeprefix(f"{root}/")


def source_rows(sightings: Sequence[Sighting]) -> float | None:
    """Returns the rows that the sources gave, or None where Ray does not tell them.

    A source that several lines read counts once, so that a needless second run lowers the rate. One
    that a loop reads again counts each time. A source may run far ahead, so the rows of a running
    dataset count only once they have gone through it.
    """
    by_line: dict[str, dict[object, float]] = defaultdict(lambda: defaultdict(float))
    for sighting in sightings:
        if sighting.sources is None:
            return None
        for source, rows in sighting.sources.items():
            by_line[source][sighting.execution.place] += rows * sighting.part_through
    return sum(max(lines.values()) for lines in by_line.values())


def executions_of(sightings: Sequence[Sighting], root: Path) -> list[Execution]:
    """The runs of one line with the same operators, as in a loop over epochs, are one entry."""
    executions: dict[object, Execution] = {}
    first_runs: dict[str, Execution] = {}
    for sighting in sightings:
        file = sighting.execution.file
        lines = sighting.execution.stage_lines
        execution = replace(
            sighting.execution,
            file=file and relative_to(root, file),
            stage_lines={stage: relative_to(root, line) for stage, line in lines.items()},
        )
        execution = _with_repeats(execution, sighting.stages, first_runs)
        key = (execution.place, *(operator.name for operator in execution.operators))
        executions[key] = _joined(executions[key], execution) if key in executions else execution
    return list(executions.values())


def _with_repeats(
    execution: Execution, stages: dict[str, str], first_runs: dict[str, Execution]
) -> Execution:
    """`first_runs` has, by each stage's digest, the execution that took most rows through it."""
    repeated, first_ran_at, rows = [], None, execution.rows_in or 0
    for digest, name in stages.items():
        earlier = first_runs.setdefault(digest, execution)
        # A look at the first rows, as by `show` or `schema`, repeats nothing that matters.
        fewer, more = sorted([rows, earlier.rows_in or 0])
        if 2 * fewer < more:
            first_runs[digest] = execution if rows == more else earlier
        elif earlier.place and execution.place not in (None, earlier.place):
            repeated.append(name)
            first_ran_at = earlier.place
    return replace(execution, repeated=repeated, first_ran_at=first_ran_at)


def _joined(first: Execution, later: Execution) -> Execution:
    operators = [
        ExecutedOperator(
            name=before.name,
            rows=_sum(before.rows, now.rows),
            bytes=_sum(before.bytes, now.bytes),
            tasks=_sum(before.tasks, now.tasks),
            seconds=_sum(before.seconds, now.seconds),
        )
        for before, now in zip(first.operators, later.operators, strict=True)
    ]
    return replace(
        first,
        seconds=first.seconds + later.seconds,
        rows_in=_sum(first.rows_in, later.rows_in),
        rows_out=_sum(first.rows_out, later.rows_out),
        operators=operators,
        runs=first.runs + later.runs,
    )


def _sum(first: Figure | None, second: Figure | None) -> Figure | None:
    if first is None or second is None:
        return second if first is None else first
    return first + second
