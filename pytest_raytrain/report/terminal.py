"""The summary at the end of a run, as lines with a colour each."""

import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_raytrain.gate.recovery import GOODPUT, PARTS, RECOVERY
from pytest_raytrain.report.messages import number, percent, plural, span
from pytest_raytrain.report.result import Result

Line = tuple[str, str | None]

_COLOURS = {"ok": "green", "improved": "green", "inconclusive": "yellow", "new": "yellow"}
_NAMED = 3


def summary(results: Sequence[Result], gone: Sequence[str], width: int = 100) -> Iterator[Line]:
    measured = [result for result in results if result.rows_per_s is not None]
    if measured:
        yield from _table(measured, width)
        yield "", None
    if recovered := [result for result in measured if RECOVERY in result.metrics]:
        yield from _recoveries(recovered, width)
        yield "", None
    for text, colour in _remarks(results):
        for line in textwrap.wrap(text, width, subsequent_indent="    ", break_on_hyphens=False):
            yield line, colour
    if gone:
        yield f"{plural(len(gone), 'baseline')} whose test is gone, to delete:", "yellow"
        yield from ((f"  {path}", None) for path in gone)


def _names(results: Sequence[Result]) -> tuple[str, list[str]]:
    """What the tests' names have in common, and the rest of each."""
    shared = os.path.commonprefix([result.test for result in results])  # noqa: RUF071
    cut = max(shared.rfind("[") + 1, shared.rfind("::") + 2 if "::" in shared else 0)
    end = "]" if shared[:cut].endswith("[") else ""
    return shared[:cut].rstrip("[:"), [one.test[cut:].removesuffix(end) for one in results]


def _table(results: Sequence[Result], width: int) -> Iterator[Line]:
    header = ["rows/s", "adjusted", "baseline", "change", "verdict"]
    rows = [_cells(result) for result in results]
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    widths = {index: max(len(row[index]) for row in [header, *rows]) for index in used}

    def join(row: Sequence[str]) -> str:
        return "  ".join([*(row[i].rjust(widths[i]) for i in used[:-1]), row[-1]])

    shared, names = _names(results)
    room = max(4, width - sum(widths.values()) - 2 * len(used))
    column = max(4, *(len(name) if len(name) <= room else 0 for name in names))
    if shared:
        yield shared, None
    yield f"{'test':<{column}}  {join(header)}", "bold"
    for result, name, row in zip(results, names, rows, strict=True):
        colour = "red" if result.outcome == "failed" else _COLOURS.get(result.verdict or "")
        if len(name) > column:  # A line of its own, since a shortened id selects nothing.
            yield name, colour
            name = ""
        yield f"{name:<{column}}  {join(row)}", colour


def _recoveries(results: Sequence[Result], width: int) -> Iterator[Line]:
    """The mean of each test's faults, in seconds."""
    columns = {"recovery": RECOVERY, **PARTS, "steps lost": "steps_lost", "goodput": GOODPUT}
    header = "  ".join(columns)
    _, names = _names(results)
    column = max(10, *(len(name) if len(name) + len(header) + 2 <= width else 0 for name in names))
    yield f"{'in seconds':<{column}}  {header}", "bold"
    for result, name in zip(results, names, strict=True):
        if len(name) > column:
            yield name, None
            name = ""
        cells = []
        for title, metric in columns.items():
            form = {GOODPUT: ".0%", "steps_lost": ".3g"}.get(metric, ".1f")
            text = format(result.metrics[metric].value, form) if metric in result.metrics else ""
            cells.append(text.rjust(len(title)))
        yield f"{name:<{column}}  {'  '.join(cells)}", None


def _cells(result: Result) -> list[str]:
    unit = "" if result.unit == "rows" else f" {result.unit}/s"
    change = ""
    if result.change is not None and result.interval is not None:
        change = f"{percent(result.change)} ({span(result.interval)})"
    verdict: str = result.saved or result.verdict or result.outcome
    if result.outcome == "failed" and verdict in ("ok", "improved", "new"):
        verdict += ", failed"
    return [
        number(result.rows_per_s or 0) + unit,
        number(result.adjusted_rows_per_s) if result.adjusted_rows_per_s else "",
        number(result.baseline.rows_per_s) if result.baseline else "",
        change,
        verdict,
    ]


def _remarks(results: Sequence[Result]) -> Iterator[Line]:
    machines = dict.fromkeys(result.machine.name for result in results if result.machine)
    if machines:
        yield f"Machine class: {', '.join(machines)}", None
    for kind in ("mock", "logical"):
        if count := sum(result.accelerator == kind for result in results):
            yield f"{plural(count, 'test')} ran on {kind} GPUs, with batches on the CPU.", None
    if saved := sum(result.saved is not None for result in results):
        yield f"Wrote {plural(saved, 'baseline')}.", "green"
    rest = [result for result in results if not result.saved]
    missed = [result for result in rest if not result.compared]
    if missed and len(missed) == len(results):
        yield (
            "Nothing was compared with a baseline, so this run shows no regression or lack of one.",
            "yellow",
        )
    elif missed:
        yield f"{len(missed)} of {plural(len(results), 'test')} not compared.", "yellow"
    reasons = defaultdict(list)
    for result in results:
        if result.note:
            reasons[result.note].append(result.test.split("::", 1)[-1])
    for reason, tests in reasons.items():
        who = (
            ", ".join(tests) if len(tests) <= _NAMED < len(results) else plural(len(tests), "test")
        )
        yield f"  {who}: {reason}", "yellow"
    if any(result.verdict == "new" for result in rest):
        yield "To record baselines, run again with --raytrain-save.", None
    if improved := sum(result.verdict == "improved" for result in rest):
        yield f"{plural(improved, 'test')} improved. Keep the gain with --raytrain-save.", "green"
