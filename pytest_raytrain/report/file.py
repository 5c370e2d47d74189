"""A report file that is valid after each test, and is written whole at the end of the run."""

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
    """Whether other programs append to it too, as they do to a GitHub job's summary."""
    _has_entries: bool = False
    _temporary_bytes: int = 0
    _shown_unfinished: set[str] = field(default_factory=set)
    _appended: list[bytes] = field(default_factory=list)

    def begin(self) -> None:
        """Starts the report, so that a killed run does not leave the last run's as its own."""
        if self.shared:
            self.path.touch()
            self._append(f"\n{self.format.opening}")
        else:
            write_atomically(self.path, self.format.opening + self.format.closing)

    def add(self, finished: Result | None, unfinished: Sequence[Result] = ()) -> None:
        """Adds the results in one write, whose cost does not grow with the file.

        The `unfinished` results come last, and the next call replaces them.
        """
        text = self._entries([finished] if finished else [])
        self._has_entries |= bool(text)
        if self.shared:  # Others may have written after them, so each is added once and stays.
            unfinished = [new for new in unfinished if new.nodeid not in self._shown_unfinished]
            self._shown_unfinished.update(result.nodeid for result in unfinished)
        self._append(text, temporary=self._entries(unfinished))

    def finish(self, results: Sequence[Result], *, complete: bool) -> None:
        text = self.format.render(results, complete)
        if not self.shared:
            write_atomically(self.path, text)
            return
        # What this run has appended goes, and what others wrote before and between stays.
        head, tail = self.path.read_bytes() if self.path.exists() else b"", b""
        for ours in reversed(self._appended):
            if ours and ours in head:
                head, _, theirs = head.rpartition(ours)
                tail = theirs + tail
        self.path.write_bytes(head + tail + f"\n{text}".encode())

    def _entries(self, results: Sequence[Result]) -> str:
        entries = [entry for result in results for entry in self.format.entries(result)]
        text = self.format.separator.join(entries)
        return self.format.separator + text if text and self._has_entries else text

    def _append(self, text: str, temporary: str = "") -> None:
        # Spaces cover the rest of the last temporary text, since truncating would be a second step.
        data = (text + temporary).encode().ljust(self._temporary_bytes)
        closing = self.format.closing.encode()
        with self.path.open("r+b") as file:
            file.seek(-len(closing) - self._temporary_bytes, os.SEEK_END)
            file.write(data + closing)
        if self.shared:
            self._appended.append(data)
        else:
            self._temporary_bytes = len(data) - len(text.encode())
