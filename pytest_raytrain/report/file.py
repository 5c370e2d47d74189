"""One file that a run reports to."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_raytrain.model.result import Result
from pytest_raytrain.report.formats import Format
from pytest_raytrain.results.files import write_atomically


@dataclass
class ReportFile:
    path: Path
    format: Format
    shared: bool = False
    """Whether others append to it too."""
    _has_entries: bool = False
    _appended: list[bytes] = field(default_factory=list)

    def begin(self) -> None:
        """So that a run which is killed does not leave the last one's report as its own."""
        if self.shared:
            self.path.touch()
            self._append(f"\n{self.format.opening}")
        else:
            write_atomically(self.path, self.format.opening + self.format.closing)

    def add(self, result: Result) -> None:
        """In one write, whose cost does not grow with the file, and after which that is valid."""
        if entries := self.format.entries(result):
            self._append(
                self.format.separator.join(["", *entries] if self._has_entries else entries)
            )
            self._has_entries = True

    def finish(self, results: Sequence[Result], *, complete: bool) -> None:
        text = self.format.render(results, complete)
        if not self.shared:
            write_atomically(self.path, text)
            return
        theirs = self.path.read_bytes() if self.path.exists() else b""
        kept = []
        for ours in reversed(self._appended):
            if (start := theirs.rfind(ours)) >= 0:
                kept.append(theirs[start + len(ours) :])
                theirs = theirs[:start]
        self.path.write_bytes(b"".join([theirs, *reversed(kept), f"\n{text}".encode()]))

    def _append(self, text: str) -> None:
        data, closing = text.encode(), self.format.closing.encode()
        with self.path.open("r+b") as file:
            file.seek(-len(closing), os.SEEK_END)
            file.write(data + closing)
        if self.shared:
            self._appended.append(data)
