"""The files that a run reports to."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from pytest_raytrain.gate.files import write_atomically
from pytest_raytrain.plugin.options import Settings
from pytest_raytrain.report import markdown, release, result
from pytest_raytrain.report.result import Result


class Render(Protocol):
    def __call__(self, results: Sequence[Result], *, complete: bool) -> str: ...


@dataclass(frozen=True)
class ReportFile:
    option: str
    path: Path
    render: Render
    sketch: Render | None = None
    """A quicker form, for while the run goes on."""
    after: int | None = None
    """The bytes that are someone else's, in a file that is only added to."""

    def write(self, results: Sequence[Result], *, complete: bool, last: bool) -> None:
        text = (self.render if last else self.sketch or self.render)(results, complete=complete)
        if self.after is None:
            write_atomically(self.path, text)
            return
        with self.path.open("ab") as file:
            file.truncate(self.after)
            file.write(("\n" * bool(self.after) + text).encode())


def asked_for(settings: Settings) -> Iterator[ReportFile]:
    if settings.json:
        yield ReportFile("--raytrain-json", settings.json, result.render)
    if path := settings.markdown:
        summary = os.environ.get("GITHUB_STEP_SUMMARY")
        shared = summary and Path(summary).resolve() == path.resolve() and path.exists()
        after = path.stat().st_size if shared else None
        yield ReportFile("--raytrain-markdown", path, markdown.render, after=after)
    if settings.html:
        from pytest_raytrain.report import html

        sketch = partial(html.render, drawn=False)
        yield ReportFile("--raytrain-html", settings.html, html.render, sketch)


def release_file(settings: Settings) -> ReportFile | None:
    path = settings.release
    return ReportFile("TEST_OUTPUT_JSON", path, release.render) if path else None
