"""The summary at the end of a run, as lines with a colour each."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest

from pytest_raytrain.model.measurement import GOODPUT, PARTS, RECOVERY
from pytest_raytrain.model.result import Figures, Result
from pytest_raytrain.report import explanation, ranking, run
from pytest_raytrain.text import number, plain_text, plural, shortened

Line = tuple[str, str | None]

_COLOURS = {"ok": "green", "improved": "green", "inconclusive": "yellow", "new": "yellow"}
# A name that is cut shorter than this is hard to recognise.
_LEAST_NAME = 16
# Long names and large rates widen a table. These columns then go in turn, so that a row is a line.
_DISPENSABLE = ("adjusted", "starved", "bound by")
_RECOVERY_COLUMNS = {"recovery": RECOVERY, **PARTS, "steps lost": "steps_lost", "goodput": GOODPUT}


def summary(results: Sequence[Result], gone: Sequence[str], width: int = 100) -> Iterator[Line]:
    for text, colour in _lines(results, width):
        text = plain_text(text)
        yield from ((text[at : at + width], colour) for at in range(0, len(text) or 1, width))
    if gone:  # The paths are not wrapped, so that they can be pasted.
        count = plural(len(gone), "baseline")
        yield f"No test was collected for {count}. See `raytrain baselines --prune`:", "yellow"
        yield from ((f"  {path}", None) for path in gone)


def _lines(results: Sequence[Result], width: int) -> Iterator[Line]:
    measured = [result for result in results if result.figures.rows is not None]
    if measured:
        shared_name, names = run.short_names(measured)
        if shared_name:
            yield shared_name, None
        colours = list(map(_colour, measured))
        yield from _table("test", names, run.table(measured), width=width, colours=colours)
        yield "", None
    if recovered := [result for result in measured if RECOVERY in result.figures.metrics]:
        _, names = run.short_names(recovered)
        rows = [_recovery_row(result.figures) for result in recovered]
        yield from _table("in seconds", names, rows, width=width)
        yield "", None
    yield from explanations(measured, width)
    for ranked in ranking.rankings(results):
        yield ranking.title(ranked), None
        names = list(map(ranking.case_name, ranked))
        yield from _table("case", names, ranking.table(ranked), width=width)
        for text in ranking.findings(ranked):
            yield from _wrapped(text, None, width)
        yield "", None
    for text, colour in _remarks(results):
        yield from _wrapped(text, colour, width)


def explanations(
    results: Sequence[Result], width: int, *, with_remarks: bool = False
) -> Iterator[Line]:
    """Explains the tests for which that was asked. `with_remarks` is for a run with no summary."""
    for result in results:
        figures, diagnosis = result.figures, result.diagnosis
        if not (result.explained and figures.rows_per_s):
            continue
        yield plain_text(f"{result.test}: {number(figures.rows_per_s)} {figures.unit}/s"), "bold"
        lines = list(explanation.labelled_lines(result))
        if with_remarks:
            lines += [("note", text) for text in (diagnosis.guessed, diagnosis.advice) if text]
        for label, text in lines:
            yield from _wrapped(f"  {label:<9}  {text}", None, width, indent=13)
        yield "", None


def _wrapped(text: str, colour: str | None, width: int, indent: int = 4) -> Iterator[Line]:
    # A path that is broken across lines could not be copied.
    lines = textwrap.wrap(
        text, width, subsequent_indent=" " * indent, break_on_hyphens=False, break_long_words=False
    )
    return ((plain_text(line), colour) for line in lines)


def _colour(result: Result) -> str | None:
    has_failed = result.ending.outcome == "failed"
    return "red" if has_failed else _COLOURS.get(result.decision.verdict or "")


def _table(
    heading: str,
    names: Sequence[str],
    rows: Sequence[run.Row],
    *,
    width: int,
    colours: Sequence[str | None] = (),
) -> Iterator[Line]:
    header, names = {title: title for title in rows[0]}, list(map(plain_text, names))
    widths = {title: max(len(row[title]) for row in [header, *rows]) for title in header}

    def room_for_names() -> int:
        return width - sum(widths.values()) - 2 * len(widths)

    def make_room(needed: int) -> None:
        for title in _DISPENSABLE:
            if room_for_names() < needed:
                widths.pop(title, None)

    if len(names) > 1 and max(map(len, names)) > room_for_names():
        start, rests = _without_shared_start(names)
        needed = max(len(start), _width_that_tells_apart(rests))
        if needed <= room_for_names() + sum(widths.get(title, -2) + 2 for title in _DISPENSABLE):
            make_room(needed)
            heading, names = start or heading, [_cut(rest, room_for_names()) for rest in rests]
    make_room(len(heading))
    *figures, last = widths

    def joined(row: run.Row) -> str:
        return "  ".join([*(row[title].rjust(widths[title]) for title in figures), row[last]])

    fitting = [name for name in names if len(name) <= room_for_names()]
    name_width = max(map(len, [heading, *fitting]))
    yield f"{heading:<{name_width}}  {joined(header)}", "bold"
    for name, row, colour in zip_longest(names, rows, colours):
        if len(name) > name_width:  # It is alone, or only its end tells it from the others.
            yield name, colour
            name = ""
        yield f"{name:<{name_width}}  {joined(row)}", colour


def _without_shared_start(names: Sequence[str]) -> tuple[str, list[str]]:
    """Returns a heading of the parameters with which all the ids begin, and the rest of each."""
    shared = os.path.commonprefix(list(names))  # noqa: RUF071
    cut = shared.rfind("-") + 1
    heading = shortened(f"{shared[:cut]}…", _LEAST_NAME) if cut else ""
    return heading, [name[cut:] for name in names]


def _cut(name: str, most: int) -> str:
    """Keeps the beginning, by which `-k` still selects the test."""
    return name if len(name) <= most else f"{name[: most - 1]}…"


def _width_that_tells_apart(names: Sequence[str]) -> int:
    """Returns the width in which the beginning of each name, with an ellipsis, is its alone."""
    shared = (len(os.path.commonprefix(pair)) for pair in pairwise(sorted(names)))  # noqa: RUF071
    return min(max(map(len, names)), max(_LEAST_NAME, max(shared, default=0) + 2))


def _recovery_row(figures: Figures) -> run.Row:
    """Returns the means over a test's faults."""
    row = {}
    for title, name in _RECOVERY_COLUMNS.items():
        form = {GOODPUT: ".0%", "steps_lost": ".3g"}.get(name, ".1f")
        cell = format(figures.metrics[name].value, form) if name in figures.metrics else ""
        row[title] = cell.rjust(len(title))
    return row


def _remarks(results: Sequence[Result]) -> Iterator[Line]:
    if overall := run.overall_text(results):
        yield overall, "red" if run.fails_overall(results) else "bold"
    yield from ((text, None) for text in run.circumstances(results))
    if saved := sum(result.ending.saved is not None for result in results):
        yield f"Wrote {plural(saved, 'baseline')}.", "green"
    if results:
        yield from ((text, "yellow") for text in run.warnings(results, complete=True))
    for remark, tests in run.tests_by_remark(results).items():
        who = plural(len(tests), "test")
        if len(tests) <= run.MOST_NAMED < len(results):
            who = ", ".join(test.split("::", 1)[-1] for test in tests)
        yield f"  {who}: {remark}", "yellow"
    if run.other_side(results):
        return
    verdicts = [result.decision.verdict for result in results if not result.ending.saved]
    if "new" in verdicts:
        yield "To record baselines, run again with --raytrain-save.", None
    if improved := verdicts.count("improved"):
        yield f"{plural(improved, 'test')} improved. Keep the gain with --raytrain-save.", "green"
