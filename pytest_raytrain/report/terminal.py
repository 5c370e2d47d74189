"""The summary at the end of a run, as lines with a colour each."""

import os
import textwrap
from collections.abc import Iterator, Sequence

from pytest_raytrain.gate.recovery import GOODPUT, PARTS, RECOVERY
from pytest_raytrain.model.result import Result
from pytest_raytrain.report import explanation, ranking, run
from pytest_raytrain.text import number, plain_text, plural

Line = tuple[str, str | None]

_COLOURS = {"ok": "green", "improved": "green", "inconclusive": "yellow", "new": "yellow"}
_NAMED = 3
# Large rates widen a table. These columns then go in turn, so that its verdicts stay whole.
_DISPENSABLE = ("adjusted", "starved", "bound by")


def summary(results: Sequence[Result], gone: Sequence[str], width: int = 100) -> Iterator[Line]:
    for text, colour in _lines(results, width):
        text = plain_text(text)
        yield from ((text[at : at + width], colour) for at in range(0, len(text) or 1, width))
    if gone:  # Whole, to be pasted.
        yield f"{plural(len(gone), 'baseline')} whose test is gone, to delete:", "yellow"
        yield from ((f"  {path}", None) for path in gone)


def _lines(results: Sequence[Result], width: int) -> Iterator[Line]:
    measured = [result for result in results if result.figures.rows_per_s is not None]
    if measured:
        yield from _table(measured, width)
        yield "", None
    if recovered := [result for result in measured if RECOVERY in result.figures.metrics]:
        yield from _recoveries(recovered, width)
        yield "", None
    yield from explanations(measured, width)
    for ranked in ranking.rankings(results):
        yield ranking.title(ranked), None
        names = list(map(ranking.case_name, ranked))
        yield from _columns("case", names, ranking.table(ranked), [None] * len(names), width)
        for text in ranking.findings(ranked):
            yield from _wrapped(text, None, width)
        yield "", None
    for text, colour in _remarks(results):
        yield from _wrapped(text, colour, width)


def explanations(
    results: Sequence[Result], width: int, *, with_remarks: bool = False
) -> Iterator[Line]:
    """Of the tests for which that was asked. The remarks are for output that has nothing else."""
    for result in results:
        if not (result.explained and result.figures.rows_per_s):
            continue
        yield (
            plain_text(
                f"{result.test}: {number(result.figures.rows_per_s)} {result.figures.unit}/s"
            ),
            "bold",
        )
        lines = list(explanation.labelled_lines(result))
        if with_remarks:
            lines += [
                ("note", text)
                for text in (result.diagnosis.guessed, result.diagnosis.advice)
                if text
            ]
        for label, text in lines:
            yield from _wrapped(f"  {label:<9}  {text}", None, width, indent=13)
        yield "", None


def _wrapped(text: str, colour: str | None, width: int, indent: int = 4) -> Iterator[Line]:
    lines = textwrap.wrap(text, width, subsequent_indent=" " * indent, break_on_hyphens=False)
    return ((plain_text(line), colour) for line in lines)


def short_names(results: Sequence[Result]) -> tuple[str, list[str]]:
    """What the tests' names have in common, and the rest of each."""
    shared = os.path.commonprefix([result.test for result in results])  # noqa: RUF071
    cut = max(shared.rfind("[") + 1, shared.rfind("::") + 2 if "::" in shared else 0)
    end = "]" if shared[:cut].endswith("[") else ""
    return shared[:cut].rstrip("[:"), [one.test[cut:].removesuffix(end) for one in results]


def _table(results: Sequence[Result], width: int) -> Iterator[Line]:
    shared, names = short_names(results)
    if shared:
        yield shared, None
    colours = [
        "red" if result.ending.outcome == "failed" else _COLOURS.get(result.decision.verdict or "")
        for result in results
    ]
    yield from _columns("test", names, run.table(results), colours, width)


def _columns(
    heading: str,
    names: Sequence[str],
    table: Sequence[dict[str, str]],
    colours: Sequence[str | None],
    width: int,
) -> Iterator[Line]:
    header, rows = list(table[0]), [list(cells.values()) for cells in table]
    filled = [index for index in range(len(header)) if any(row[index] for row in rows)]
    widths = {index: max(len(row[index]) for row in [header, *rows]) for index in filled}
    for title in _DISPENSABLE:
        if title in header and len(heading) + sum(widths.values()) + 2 * len(widths) > width:
            widths.pop(header.index(title), None)
    used = list(widths)

    def join(row: Sequence[str]) -> str:
        return "  ".join([*(row[i].rjust(widths[i]) for i in used[:-1]), row[-1]])

    room = max(4, width - sum(widths.values()) - 2 * len(used))
    column = max(4, *(len(name) if len(name) <= room else 0 for name in names))
    yield f"{heading:<{column}}  {join(header)}", "bold"
    for name, row, colour in zip(names, rows, colours, strict=True):
        if len(name) > column:  # A line of its own, since a shortened id selects nothing.
            yield name, colour
            name = ""
        yield f"{name:<{column}}  {join(row)}", colour


def _recoveries(results: Sequence[Result], width: int) -> Iterator[Line]:
    """The mean of each test's faults, in seconds."""
    columns = {"recovery": RECOVERY, **PARTS, "steps lost": "steps_lost", "goodput": GOODPUT}
    header = "  ".join(columns)
    _, names = short_names(results)
    column = max(10, *(len(name) if len(name) + len(header) + 2 <= width else 0 for name in names))
    yield f"{'in seconds':<{column}}  {header}", "bold"
    for result, name in zip(results, names, strict=True):
        if len(name) > column:
            yield name, None
            name = ""
        cells = []
        for title, metric in columns.items():
            form = {GOODPUT: ".0%", "steps_lost": ".3g"}.get(metric, ".1f")
            text = (
                format(result.figures.metrics[metric].value, form)
                if metric in result.figures.metrics
                else ""
            )
            cells.append(text.rjust(len(title)))
        yield f"{name:<{column}}  {'  '.join(cells)}", None


def _remarks(results: Sequence[Result]) -> Iterator[Line]:
    if overall := run.overall_text(results):
        yield overall, "red" if run.fails_overall(results) else "bold"
    yield from ((text, None) for text in run.circumstances(results))
    if saved := sum(result.ending.saved is not None for result in results):
        yield f"Wrote {plural(saved, 'baseline')}.", "green"
    rest = [result for result in results if not result.ending.saved]
    if results:
        yield from ((text, "yellow") for text in run.warnings(results, complete=True))
    for reason, names in run.tests_by_remark(results).items():
        tests = [name.split("::", 1)[-1] for name in names]
        who = (
            ", ".join(tests) if len(tests) <= _NAMED < len(results) else plural(len(tests), "test")
        )
        yield f"  {who}: {reason}", "yellow"
    if run.other_side(results):
        return
    if any(result.decision.verdict == "new" for result in rest):
        yield "To record baselines, run again with --raytrain-save.", None
    if improved := sum(result.decision.verdict == "improved" for result in rest):
        yield f"{plural(improved, 'test')} improved. Keep the gain with --raytrain-save.", "green"
