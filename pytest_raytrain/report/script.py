"""Where a script's time went, and which of its datasets ran twice, in words."""

import re
from collections.abc import Iterator

from pytest_raytrain.model.executions import Execution, ScriptRun
from pytest_raytrain.model.result import Result
from pytest_raytrain.text import number, plural

OWN_CLUSTER_INSTEAD = (
    'it asks for a running cluster with address="auto", and got a new one on this machine; '
    "--in-place runs it on that cluster"
)
_MOST_DATASETS = 8
_SETTINGS = re.compile(r"\([^()]*=(?:[^()]|\([^()]*\))*\)")


def beginning(name: str, *, in_place: bool) -> str:
    where = "in place, with all its effects" if in_place else "in a copy of the project"
    return f"raytrain [0:00] running {name} {where}"


def kept(script: ScriptRun) -> str:
    return f"It wrote {plural(script.kept_files, 'file')}, kept in {script.kept_in}"


def time_lines(result: Result) -> Iterator[tuple[str, str]]:
    """Each is a label and its text."""
    if (script := result.observed.script) is None:
        return
    yield (
        "time",
        f"{_seconds(script.seconds)}  in all" + (f"; it {script.ending}" if script.ending else ""),
    )
    yield "", f"{_seconds(script.imports_s)}  imports"
    yield "", f"{_seconds(script.connecting_s)}  starting Ray"
    longest = sorted(result.observed.executions, key=lambda execution: -execution.seconds)[
        :_MOST_DATASETS
    ]
    shown = [execution for execution in result.observed.executions if execution in longest]
    for execution in (execution for execution in shown if execution.file):
        yield "", f"{_seconds(execution.seconds)}  {execution.place}  {_dataset(execution)}"
    if others := [
        execution for execution in result.observed.executions if execution not in longest
    ]:
        seconds = sum(execution.seconds for execution in others)
        yield "", f"{_seconds(seconds)}  {plural(len(others), 'shorter dataset')}"
    if script.fit_s:
        yield "", f"{_seconds(script.fit_s)}  {_fit(script, result)}"
    for execution in (execution for execution in shown if not execution.file):
        yield "", f"{_seconds(execution.seconds)}  meanwhile in a worker, {_dataset(execution)}"
    known_s = script.imports_s + script.connecting_s + script.datasets_s + script.fit_s
    yield "", f"{_seconds(max(0.0, script.seconds - known_s))}  the rest of the script"
    if not result.observed.fits:
        start_s = script.imports_s + script.connecting_s + script.waiting_s
        text = f"{start_s:,.1f} s went to imports, to starting Ray and to waiting for its workers."
        yield "start", f"{text} The rate and the limit are of the rest."


def remark_lines(result: Result) -> Iterator[tuple[str, str]]:
    for execution in result.observed.executions:
        if execution.repeated:
            text = f"{' and '.join(execution.repeated)} ran at {execution.first_ran_at}, and again "
            yield "twice", f"{text}at {execution.place}. materialize() would keep the rows."
    if result.observed.script and result.figures.disturbed_rounds:
        yield "disturbed", "Other programs took CPU time from this run, so it may be slower for it."
    if result.observed.script and result.observed.script.kept_in:
        yield "files", kept(result.observed.script)


def _seconds(seconds: float) -> str:
    return f"{seconds:6,.1f} s"


def chain_of(execution: Execution) -> str:
    """Its stages, without the settings that Ray puts into some names."""
    names = (_SETTINGS.sub("", operator.name) for operator in execution.operators)
    return " → ".join(names).replace("->", " → ") or "a dataset"


def _dataset(execution: Execution) -> str:
    figures = [f"{execution.runs:,} runs"] if execution.runs > 1 else []
    if execution.rows_in:
        rate = number(execution.rows_in / execution.seconds)
        figures.append(f"{plural(execution.rows_in, 'row')} in ({rate}/s)")
    if execution.rows_out is not None:
        figures.append(f"{execution.rows_out:,} out")
    return f"{', '.join(figures)}: {chain_of(execution)}" if figures else chain_of(execution)


def _fit(script: ScriptRun, result: Result) -> str:
    text = f"{script.fit_place}  the fit" if script.fit_place else "the fit"
    if result.observed.fits and result.figures.rows and result.figures.seconds:
        text += (
            f": {plural(result.figures.rows, 'row')} in {result.figures.seconds:,.1f} s of training"
        )
    return text
