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
    _passing_bytes: int = 0
    _shown: set[str] = field(default_factory=set)
    _appended: list[bytes] = field(default_factory=list)

    def begin(self) -> None:
        """So that a run which is killed does not leave the last one's report as its own."""
        if self.shared:
            self.path.touch()
            self._append(f"\n{self.format.opening}")
        else:
            write_atomically(self.path, self.format.opening + self.format.closing)

    def add(self, finished: Result | None, unfinished: Sequence[Result] = ()) -> None:
        """In one write, whose cost does not grow with the file, and after which that is valid.

        The `unfinished` results come last, and the next call replaces them.
        """
        text = self._entries([finished] if finished else [], self._has_entries)
        self._has_entries |= bool(text)
        if self.shared:  # Others may have written after them, so each is added once and stays.
            unfinished = [result for result in unfinished if result.nodeid not in self._shown]
            self._shown.update(result.nodeid for result in unfinished)
        self._append(text, self._entries(unfinished, self._has_entries))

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

    def _entries(self, results: Sequence[Result], follow_others: bool) -> str:
        entries = [entry for result in results for entry in self.format.entries(result)]
        return self.format.separator.join(["", *entries] if entries and follow_others else entries)

    def _append(self, text: str, passing: str = "") -> None:
        # Spaces cover what is left of the last passing part, since truncating is a second step.
        data = (text + passing).encode().ljust(self._passing_bytes)
        closing = self.format.closing.encode()
        with self.path.open("r+b") as file:
            file.seek(-len(closing) - self._passing_bytes, os.SEEK_END)
            file.write(data + closing)
        if self.shared:
            self._appended.append(data)
        else:
            self._passing_bytes = len(data) - len(text.encode())
