"""Where a script's time went, and which of its datasets ran twice, in words."""

import re
from collections.abc import Iterator

from pytest_raytrain.model.executions import Execution, ScriptRun
from pytest_raytrain.model.observed import Observed
from pytest_raytrain.model.result import Figures
from pytest_raytrain.text import number, plural

_MOST_DATASETS = 8
_SETTINGS = re.compile(r"\([^()]*=(?:[^()]|\([^()]*\))*\)")


def kept(script: ScriptRun) -> str:
    return f"It wrote {plural(script.kept_files, 'file')}, kept in {script.kept_in}"


def time_lines(observed: Observed, figures: Figures) -> Iterator[tuple[str, str]]:
    """Yields a label and a text for each line."""
    if (script := observed.script) is None:
        return
    ending = f"; it {script.ending}" if script.ending else ""
    yield "time", f"{script.seconds:6,.1f} s  in all{ending}"
    for seconds, activity in _activities(script, observed, figures):
        yield "", f"{seconds:6,.1f} s  {activity}"
    if not observed.fits:
        start_s = script.imports_s + script.connecting_s + script.waiting_s
        text = f"{start_s:,.1f} s went to imports, to starting Ray and to waiting for its workers."
        yield "start", f"{text} The rate and the limit are of the rest."


def _activities(
    script: ScriptRun, observed: Observed, figures: Figures
) -> Iterator[tuple[float, str]]:
    yield script.imports_s, "imports"
    yield script.connecting_s, "starting Ray"
    by_length = sorted(observed.executions, key=lambda execution: -execution.seconds)
    longest, shorter = by_length[:_MOST_DATASETS], by_length[_MOST_DATASETS:]
    shown = sorted(longest, key=observed.executions.index)
    for execution in shown:
        if execution.file:
            yield execution.seconds, f"{execution.place}  {_dataset(execution)}"
    if shorter:
        seconds = sum(execution.seconds for execution in shorter)
        yield seconds, plural(len(shorter), "shorter dataset")
    if script.fit_s:
        fit = f"{script.fit_place}  the fit" if script.fit_place else "the fit"
        if observed.fits and figures.rows and figures.seconds:
            fit += f": {plural(figures.rows, 'row')} in {figures.seconds:,.1f} s of training"
        yield script.fit_s, fit
    for execution in shown:
        if not execution.file:
            yield execution.seconds, f"meanwhile in a worker, {_dataset(execution)}"
    known_s = script.imports_s + script.connecting_s + script.datasets_s + script.fit_s
    yield max(0.0, script.seconds - known_s), "the rest of the script"


def remark_lines(observed: Observed, figures: Figures) -> Iterator[tuple[str, str]]:
    for execution in observed.executions:
        if execution.repeated:
            text = f"{' and '.join(execution.repeated)} ran at {execution.first_ran_at}, and again "
            yield "twice", f"{text}at {execution.place}. materialize() would keep the rows."
    if observed.script and figures.disturbed_rounds:
        text = "Other programs took CPU time from this run. That lengthens waits most, so a stage "
        yield "disturbed", f"{text}that waits may only seem to be the limit. Try a quiet machine."
    if observed.script and observed.script.kept_in:
        yield "files", kept(observed.script)


def without_settings(name: str) -> str:
    """Ray puts the settings of some operators, such as a shuffle, into their names."""
    return _SETTINGS.sub("", name)


def chain_of(execution: Execution) -> str:
    names = (without_settings(operator.name) for operator in execution.operators)
    return " → ".join(names).replace("->", " → ") or "a dataset"


def _dataset(execution: Execution) -> str:
    figures = [f"{execution.runs:,} runs"] if execution.runs > 1 else []
    if execution.rows_in:
        rate = number(execution.rows_in / execution.seconds)
        figures.append(f"{plural(execution.rows_in, 'row')} in ({rate}/s)")
    if execution.rows_out is not None:
        figures.append(f"{execution.rows_out:,} out")
    return f"{', '.join(figures)}: {chain_of(execution)}" if figures else chain_of(execution)
