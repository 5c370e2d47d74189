"""Turns the steps of Ray Data's executions into counts.

Only the rows that reach a dataset's end are counted. How many more its steps had made by then, as
before a limit or in a stream, depends on the cores and on the moment.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_raytrain.measure.counting.tensors import add_mapped_work
from pytest_raytrain.measure.counting.totals import Totals, relative_error
from pytest_raytrain.model.counts import OPERATOR_BYTES, OPERATOR_ROWS, PIPELINE_RUNS, READ_BYTES
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting
from pytest_raytrain.ray_compat.datasets.lines import only_line_of
from pytest_raytrain.ray_compat.datasets.steps import Flow, Step

_WITH_FLOWS = ("read", "memory", "map", "write")


@dataclass
class _Used:
    """The part of a step's work that the rows at its dataset's end have needed."""

    step: Step
    place: str
    rows_in: float = 0.0
    rows_out: float = 0.0
    bytes: float = 0.0

    @property
    def line(self) -> str | None:
        """A step that ran in another process has no line of its own."""
        return self.step.line or only_line_of(self.step.name)


def add_whole_runs(totals: Totals, sightings: Sequence[Sighting]) -> None:
    """Adds the executions of one pass over the work."""
    kept_rows: set[float | None] = set()
    for sighting in sightings:
        if used := _used_steps(sighting):
            _add_steps(totals, used, sighting, scale=1.0, kept_rows=kept_rows, is_a_pass=True)
            if not sighting.writes:
                kept_rows.add(used[-1].rows_out)


def add_running(totals: Totals, sightings: Sequence[Sighting], rows: float) -> None:
    """Adds what so many rows would take of the pipelines that feed a stream or a training.

    Each epoch runs the same pipeline again, and the run that went furthest stands for them all.
    """
    furthest: dict[object, Sighting] = {}
    for sighting in sorted(sightings, key=lambda sighting: sighting.execution.rows_out or 0):
        furthest[tuple((step.name, step.line) for step in sighting.steps)] = sighting
    for sighting in furthest.values():
        delivered = sighting.written if sighting.writes else sighting.execution.rows_out
        if delivered and (used := _used_steps(sighting)):
            scale = rows / delivered
            _add_steps(totals, used, sighting, scale=scale, kept_rows=set(), is_a_pass=False)


def add_repeats(totals: Totals, sightings: Sequence[Sighting]) -> float:
    """Adds how often the same rows went through the same step, and returns the rows of one run."""
    runs: dict[str, list[tuple[_Used, str | None]]] = defaultdict(list)
    for sighting in sightings:
        for used in _used_steps(sighting):
            if used.step.digest in sighting.stages:
                runs[used.step.digest].append((used, sighting.execution.place))
    rows = {key: [max(used.rows_in, used.rows_out) for used, _ in runs[key]] for key in runs}
    if not (once := sum(map(max, rows.values()))):
        return 0.0
    total = totals[PIPELINE_RUNS]
    total.value = sum(map(sum, rows.values()))
    # The last steps come first, as the user knows a pipeline by them.
    for key, step_runs in reversed(runs.items()):
        place = step_runs[0][0].place
        if max(rows[key]) and place not in total.by_place:
            lines = dict.fromkeys(line for _, line in step_runs if line)
            total.show(place, " and ".join(lines) or None, once * sum(rows[key]) / max(rows[key]))
    return once


def has_read_ahead(sightings: Sequence[Sighting]) -> bool:
    """Returns whether a dataset may have read more than it used."""
    return any(
        not sighting.is_complete or any(step.kind == "limit" for step in sighting.steps)
        for sighting in sightings
    )


def _add_steps(
    totals: Totals,
    steps: Sequence[_Used],
    sighting: Sighting,
    *,
    scale: float,
    kept_rows: set[float | None],
    is_a_pass: bool,
) -> None:
    """`kept_rows` are the sizes of the datasets that the same pass has made, and so counted."""
    added: dict[str, float] = defaultdict(float)
    for used, moved in zip(steps, _moved_bytes(steps, kept_rows), strict=True):
        kind, place, line = used.step.kind, used.place, used.line
        if kind == "read":
            totals[READ_BYTES].add(place, line, scale * used.bytes)
            added[READ_BYTES] += scale * used.bytes
        if kind in ("map", "shuffle", "merge"):
            totals[OPERATOR_ROWS].add(place, line, scale * used.rows_in)
            added[OPERATOR_ROWS] += scale * used.rows_in
        if kind in (*_WITH_FLOWS, "shuffle", "merge"):
            totals[OPERATOR_BYTES].show(place, line, scale * used.bytes)
            totals[OPERATOR_BYTES].value += scale * moved
            added[OPERATOR_BYTES] += scale * moved
        add_mapped_work(totals, used.step, scale * used.rows_in, can_be_repeated=is_a_pass)
    if not _is_exact(sighting):
        error = max(_spread(used.step) for used in steps)
        for name, value in added.items():
            totals[name].error += error * value


def _moved_bytes(steps: Sequence[_Used], kept_rows: set[float | None]) -> Iterator[float]:
    """Yields each step's part in the total, in which a chain of maps counts by its largest output.

    Such a chain can run in one task, so that splitting a function in two moves no more data.
    """
    largest: list[float] = []
    for used in steps:
        before = sum(largest[position] for position in used.step.inputs)
        if used.step.kind in ("shuffle", "merge"):
            largest.append(used.bytes)
            yield used.bytes
            continue
        largest.append(max(before, used.bytes))
        was_counted = used.step.kind == "memory" and _sum(used.step).rows_out in kept_rows
        yield 0.0 if was_counted else largest[-1] - before


def _used_steps(sighting: Sighting) -> list[_Used]:
    """Returns nothing where the tasks have not told enough."""
    steps, is_exact = sighting.steps, _is_exact(sighting)
    if not steps or not all(step.flows for step in steps if step.kind == "read"):
        return []
    # Only the whole input says how many rows each row of an aggregate or a join has taken.
    if not is_exact and any(step.kind in ("merge", "count") for step in steps):
        return []
    made, names = _rows_made(steps), Counter[str]()
    used = []
    for step in steps:
        names[step.name] += 1
        used.append(_Used(step, step.name + (f" #{names[step.name]}" * (names[step.name] > 1))))
    wanted: dict[int, float | None] = {len(steps) - 1: None}
    if not is_exact:
        wanted[len(steps) - 1] = sighting.execution.rows_out or 0
    for position in reversed(range(len(steps))):
        step, rows = steps[position], wanted.get(position)
        if rows is not None and step.kind in _WITH_FLOWS and not _sum(step).rows_out:
            return []
        wanted |= _use(used[position], rows, made, made[position])
    for part in used:
        if part.step.kind not in _WITH_FLOWS:
            part.bytes = sum(used[position].bytes for position in part.step.inputs)
    return used


def _use(
    used: _Used, wanted: float | None, made: Sequence[float], own_rows: float
) -> dict[int, float | None]:
    """Fills in a step of which so many rows are wanted, and returns that figure for its inputs.

    None stands for all the rows that a step has made.
    """
    step, given = used.step, sum(made[position] for position in used.step.inputs)
    used.rows_out = own_rows if wanted is None else wanted
    if step.kind in _WITH_FLOWS:
        flow = _sum(step)
        part = 1.0 if wanted is None else wanted / flow.rows_out
        used.rows_in, used.bytes = part * flow.rows_in, part * flow.bytes_out
    elif step.kind in ("merge", "count") or (wanted is None and step.kind != "limit"):
        used.rows_in = given
        return dict.fromkeys(step.inputs)
    else:
        used.rows_in = used.rows_out
    if step.kind == "read" or (wanted is None and step.kind != "limit"):
        return dict.fromkeys(step.inputs)
    return {
        position: used.rows_in * (made[position] / given if step.shares_rows and given else 1)
        for position in step.inputs
    }


def _rows_made(steps: Sequence[Step]) -> list[float]:
    """Returns the rows that each step gave. Those of a merge are known only from the next step."""
    made: list[float] = []
    for step in steps:
        given = [made[position] for position in step.inputs]
        rows: float = sum(given) if step.shares_rows else max(given, default=0)
        if step.kind in _WITH_FLOWS:
            rows = _sum(step).rows_out
        made.append(rows if step.limit is None else min(rows, step.limit))
    return made


def _is_exact(sighting: Sighting) -> bool:
    return sighting.is_complete and not any(step.is_sample for step in sighting.steps)


def _sum(step: Step) -> Flow:
    return Flow(*map(sum, zip(Flow(0, 0, 0), *step.flows, strict=True)))


def _spread(step: Step) -> float:
    """Returns by what part the figures of its first tasks may be off, as its tasks differ."""
    sizes = [(flow.bytes_out, flow.rows_out) for flow in step.flows]
    taken = [(flow.rows_in, flow.rows_out) for flow in step.flows]
    return 0.0 if step.kind == "memory" else max(relative_error(sizes), relative_error(taken))
