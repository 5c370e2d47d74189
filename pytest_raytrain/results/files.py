"""Writes a file so that a reader sees all of the old one or all of the new."""

import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def write_atomically(path: Path, text: str | Iterable[str]) -> None:
    path = path.resolve()  # A symbolic link is written through, and not replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".raytrain-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines([text] if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Removes what a killed writer left. This is safe only while the folder is locked."""
    for draft in folder.glob(".raytrain-*.tmp"):
        draft.unlink()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other writers out. Locking the folder itself leaves no lock file to be committed."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
