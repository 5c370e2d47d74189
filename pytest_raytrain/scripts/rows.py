"""The rows and the stages of a run of a script without a fit."""

from dataclasses import replace
from typing import NamedTuple

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure import jobs
from pytest_raytrain.model.stage_seconds import ITERATOR, YIELDED, StageTotals
from pytest_raytrain.scripts.messages import Progress
from pytest_raytrain.scripts.run import RunningScript

_BY_ITS_INPUT = "it writes nothing and loops over no dataset, so it is rated by the rows it reads"


class Counted(NamedTuple):
    rows: int
    remark: str | None = None


def counted_rows(name: str, run: RunningScript, count: jobs.Count) -> Counted:
    sightings, drawn = run.sightings, run.progress.drawn_rows
    local = [sighting for sighting in sightings if not sighting.is_from_a_worker]
    has_read = any(sighting.execution.rows_in != 0 for sighting in sightings)
    if jobs.is_by_input(count) and has_read:
        return Counted(jobs.input_rows(sightings))
    if jobs.has_writes(local):
        rows = jobs.as_counted(jobs.written_rows(local), count)
        return Counted(rows, None if count else jobs.remark_on_rows(sightings))
    if not (has_read or drawn != 0):
        raise nothing_to_measure(name)
    if callable(count):
        raise RaytrainError(
            "A job's count= is a function of the batches that it writes, and the script writes "
            "none. In a test, throughput.stream takes count=."
        )
    if drawn is None and not count:
        raise RaytrainError(
            'Cannot count the rows in the batches that the script draws. count="input" rates it '
            "by the rows that its sources give."
        )
    if drawn != 0:
        return Counted(jobs.as_counted(drawn or 1, count))
    rows = jobs.as_counted(jobs.input_rows(sightings), count)
    return Counted(rows, None if count else _BY_ITS_INPUT)


def stages_of(progress: Progress) -> StageTotals:
    """A script that loops over no dataset has no consumer, though `count` and `show` draw rows."""
    totals = progress.stage_totals
    if progress.drawn_rows != 0:
        return totals
    seconds = {
        stage: spent_s
        for stage, spent_s in totals.seconds.items()
        if stage.kind != ITERATOR and stage != YIELDED
    }
    return replace(totals, seconds=seconds, rows_drawn=0, consumer_cpu_s={})


def nothing_to_measure(name: str) -> RaytrainError:
    return RaytrainError(
        f"{name} neither fitted a Ray Train V2 trainer nor ran a dataset of Ray Data, so there is "
        "nothing to measure."
    )
