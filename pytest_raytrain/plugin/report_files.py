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


@dataclass
class ReportFile:
    option: str
    path: Path
    render: Render
    sketch: Render | None = None
    """A quicker form, for while the run goes on."""
    shared: bool = False
    """Whether others write to it too."""
    _written: bytes = b""

    def write(self, results: Sequence[Result], *, complete: bool, last: bool) -> None:
        text = (self.render if last else self.sketch or self.render)(results, complete=complete)
        if not self.shared:
            write_atomically(self.path, text)
            return
        theirs = self.path.read_bytes() if self.path.exists() else b""
        before, _, after = theirs.rpartition(self._written) if self._written else (theirs, b"", b"")
        self._written = f"\n{text}".encode()
        self.path.write_bytes(before + after + self._written)


def asked_for(settings: Settings) -> Iterator[ReportFile]:
    if settings.json:
        yield ReportFile("--raytrain-json", settings.json, result.render)
    if path := settings.markdown:
        summary = os.environ.get("GITHUB_STEP_SUMMARY")
        shared = summary is not None and Path(summary).resolve() == path.resolve()
        yield ReportFile("--raytrain-markdown", path, markdown.render, shared=shared)
    if settings.html:
        from pytest_raytrain.report import html

        sketch = partial(html.render, drawn=False)
        yield ReportFile("--raytrain-html", settings.html, html.render, sketch)


def release_file(settings: Settings) -> ReportFile | None:
    path = settings.release
    return ReportFile("TEST_OUTPUT_JSON", path, release.render) if path else None
