"""The results for a pull request or a job's summary, regressions first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from pytest_raytrain.model.result import Result
from pytest_raytrain.report import explanation, ranking, run
from pytest_raytrain.text import plain_text, plural, shortened

# A comment on GitHub holds 65,536 characters. The failures leave the table some of that.
_ROOM, _ROOM_FOR_FAILURES = 64_000, 48_000
_FAILURE_CHARACTERS = 2000
_LEFT_ALIGNED = ("bound by", "verdict")
_SEE_THE_REST = "left out for length. The JSON and HTML reports have everything."


def render(results: Sequence[Result], complete: bool) -> str:
    results = run.worst_first(results)
    head = [f"## {run.TITLE}: {run.headline(results)}"]
    for warning in run.warnings(results, complete=complete):
        head.append(f"**{_text(shortened(warning, _FAILURE_CHARACTERS))}**")
    if overall := run.overall_text(results):
        head.append(_text(overall))
    failures = list(_failures([result for result in results if result.ending.outcome == "failed"]))
    shown = _as_many_as_fit(failures, _ROOM_FOR_FAILURES)
    if more := len(failures) - len(shown):
        shown.append(f"The messages of {plural(more, 'more failure')} are {_SEE_THE_REST}")
    text = "\n\n".join([*head, *shown])
    details = list(_details(results))
    kept = _as_many_as_fit(details, _ROOM - len(text))
    ending = [f"\n\nThe rest is {_SEE_THE_REST}"] if len(kept) < len(details) else []
    ending += [f"\n\n{_text(shortened(line, 300))}" for line in run.circumstances(results)]
    return "".join([text, *kept, *ending, "\n"])


def _failures(failed: Sequence[Result]) -> Iterator[str]:
    """A reason that several tests share is given once. The table names all of those tests."""
    by_reason = defaultdict(list)
    for place, result in enumerate(failed):
        by_reason[run.shared_reason(result) or place].append(result)
    for first, *others in by_reason.values():
        more = f" and {plural(len(others), 'more test')}" if others else ""
        yield f"### {_code(first.test)}{more}\n\n{fenced(first.ending.failure or 'It failed.')}"


def _as_many_as_fit(parts: Sequence[str], room: int) -> list[str]:
    lengths = accumulate(len(part) + 2 for part in parts)
    return [part for part, length in zip(parts, lengths, strict=True) if length <= room]


def _details(results: Sequence[Result]) -> Iterator[str]:
    """Yields parts after any of which the report may end. Each begins with its line breaks."""
    if results:
        yield from _block(_results_table(results))
    for ranked in ranking.rankings(results):
        yield f"\n\n### {_code(ranking.title(ranked))}"
        cases = list(map(ranking.case_name, ranked))
        yield from _block(_table("case", cases, ranking.table(ranked)))
        yield from (f"\n\n{_text(finding)}" for finding in ranking.findings(ranked))
    for result in results:
        if result.explained and result.diagnosis.explanation:
            lines = [f"{label:<9}  {text}" for label, text in explanation.labelled_lines(result)]
            yield f"\n\n### What limits {_code(result.test)}\n\n" + fenced("\n".join(lines))
    yield from _block(_remarks(results))


def _remarks(results: Sequence[Result]) -> Iterator[str]:
    for remark, tests in run.tests_by_remark(results).items():
        are_few = len(tests) <= run.MOST_NAMED
        who = ", ".join(map(_code, tests)) if are_few else plural(len(tests), "test")
        yield f"- {who}: {_text(remark)}"


def _block(lines: Iterable[str]) -> Iterator[str]:
    """Puts a blank line before the first line, and a line break before each other."""
    for place, line in enumerate(lines):
        yield f"\n{line}" if place else f"\n\n{line}"


def _results_table(results: Sequence[Result]) -> Iterator[str]:
    rows = [{title: _text(cell) for title, cell in row.items()} for row in run.table(results)]
    for result, row in zip(results, rows, strict=True):
        if result.ending.outcome == "failed":
            row["verdict"] = f"**{row['verdict']}**"
    return _table("test", [result.test for result in results], rows)


def _table(heading: str, names: Sequence[str], rows: Sequence[run.Row]) -> Iterator[str]:
    """The cells of the rows are Markdown already."""
    yield _table_line([heading, *map(_text, rows[0])])
    yield "|---|" + "".join("---|" if title in _LEFT_ALIGNED else "--:|" for title in rows[0])
    for name, row in zip(names, rows, strict=True):
        yield _table_line([_code(name), *row.values()])


def _table_line(cells: Sequence[str]) -> str:
    # A table is cut at each bar, even at one that stands in code.
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _code(text: str) -> str:
    """Returns the text as code, in which nothing is markup, a mention or a link."""
    text = plain_text(text)
    ticks = _ticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _text(text: str) -> str:
    safe = re.fullmatch(r"[A-Za-z0-9 ,.;:'()%+/×→-]*", text) and not re.search(r"://|www\.", text)
    return text if safe else _code(text)


def fenced(text: str) -> str:
    text = plain_text(text, keep="\n")
    if len(text) > _FAILURE_CHARACTERS:
        text = f"{text[: _FAILURE_CHARACTERS // 2]}\n…\n{text[-_FAILURE_CHARACTERS // 2 :]}"
    ticks = _ticks(text, least=3)
    return f"{ticks}text\n{text}\n{ticks}"


def _ticks(text: str, *, least: int) -> str:
    """Returns more backticks than the text has in a row."""
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
