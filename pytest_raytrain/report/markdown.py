"""The results for a pull request or a job's summary, regressions first."""

import re
from collections.abc import Iterator, Sequence

from pytest_raytrain.model.result import Result
from pytest_raytrain.report import explanation, ranking, run
from pytest_raytrain.text import plain_text

# A comment on GitHub holds 65,536 characters.
_FAILURE_CHARACTERS = 2000


def render(results: Sequence[Result], complete: bool) -> str:
    results = run.worst_first(results)
    blocks = [f"## {run.TITLE}: {run.headline(results)}"]
    blocks += [f"**{_text(text)}**" for text in run.warnings(results, complete=complete)]
    if overall := run.overall_text(results):
        blocks.append(_text(overall))
    for result in results:
        if result.outcome == "failed":
            blocks += [f"### {_code(result.test)}", fenced(result.failure or "It failed.")]
    if results:
        blocks.append("\n".join(_results_table(results)))
    for ranked in ranking.rankings(results):
        blocks += _ranking_blocks(ranked)
    for result in results:
        if result.explained and result.explanation:
            lines = [f"{label:<9}  {text}" for label, text in explanation.labelled_lines(result)]
            blocks += [f"### What limits {_code(result.test)}", fenced("\n".join(lines))]
    remarks = {result.test: run.remark(result) for result in results}
    if notes := [f"- {_code(test)}: {_text(text)}" for test, text in remarks.items() if text]:
        blocks.append("\n".join(notes))
    return "\n\n".join([*blocks, *map(_text, run.circumstances(results))]) + "\n"


def _results_table(results: Sequence[Result]) -> Iterator[str]:
    rows = run.table(results)
    texts = [{name: _text(text) for name, text in row.items()} for row in rows]
    for result, row in zip(results, texts, strict=True):
        if result.outcome == "failed":
            row["verdict"] = f"**{row['verdict']}**"
    return _table("test", [result.test for result in results], texts)


def _ranking_blocks(ranked: Sequence[Result]) -> Iterator[str]:
    yield f"### {_code(ranking.title(ranked))}"
    yield "\n".join(_table("case", list(map(ranking.case_name, ranked)), ranking.table(ranked)))
    yield from map(_text, ranking.findings(ranked))


def _table(heading: str, names: Sequence[str], rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """The rows' texts are Markdown already."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    headings = [_text(name).replace("|", r"\|") for name in columns]
    yield f"| {heading} | {' | '.join(headings)} |"
    yield "|---|" + "".join("---|" if n in ("bound by", "verdict") else "--:|" for n in columns)
    for name, row in zip(names, rows, strict=True):
        # A table is cut at each bar before its code is read.
        cells = [cell.replace("|", r"\|") for cell in (_code(name), *map(row.__getitem__, columns))]
        yield f"| {' | '.join(cells)} |"


def _code(text: str) -> str:
    """Nothing in code is markup, a mention or a link."""
    text = plain_text(text)
    ticks = _ticks(text, 1)
    pad = " " * ("`" in text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _text(text: str) -> str:
    safe = re.fullmatch(r"[A-Za-z0-9 ,.;:'()%+/×→-]*", text) and not re.search(r"://|www\.", text)
    return text if safe else _code(text)


def fenced(text: str) -> str:
    text = plain_text(text, keep="\n")
    if len(text) > _FAILURE_CHARACTERS:
        text = f"{text[: _FAILURE_CHARACTERS // 2]}\n…\n{text[-_FAILURE_CHARACTERS // 2 :]}"
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(found) + 1 for found in re.findall("`+", text))])
