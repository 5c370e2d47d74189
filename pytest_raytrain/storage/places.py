"""A user's files, which are listed and read in the same way on a disk and in S3."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyarrow import fs

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.external import located
from pytest_raytrain.storage.store import S3Store, list_objects, read_object, split_uri


class UnreadableError(RaytrainError):
    """One file is missing, closed to us or damaged. A store that fails raises RaytrainError."""


@dataclass(frozen=True)
class Place:
    root: str
    """The path of a folder or a single file. In a store, it begins with the bucket."""
    store: S3Store | None = None
    """The store that holds the files, or None for a disk."""

    @classmethod
    def parse(cls, location: str, store: S3Store) -> "Place":
        """Takes a local path, or an s3:// URI that the store's credentials can read."""
        if not location.startswith("s3://"):
            return cls(str(Path(location).expanduser().absolute()))
        bucket, prefix = split_uri(location)
        return cls(f"{bucket}/{prefix}".rstrip("/"), located(store, bucket, prefix))

    @property
    def filesystem(self) -> fs.FileSystem:
        return self.store.filesystem if self.store else fs.LocalFileSystem()

    def names(self, hidden: tuple[str, ...] = (".",)) -> list[str]:
        """Returns every file's path below the root. A root that is a file has the empty name.

        On a disk, it does not enter a folder whose name has a `hidden` prefix.
        """
        if self.store is None:
            root = Path(self.root)
            return [""] if root.is_file() else list(_walk(root, hidden, frozenset()))
        bucket, prefix = split_uri(self.root)
        keys = list_objects(self.store, bucket, prefix)
        if not keys and self.filesystem.get_file_info(self.root).is_file:
            return [""]
        start = len(prefix) + 1 if prefix else 0
        return [key[start:] for key in keys if not key.endswith("/")]

    def path(self, name: str = "") -> str:
        return f"{self.root}/{name}" if name else self.root

    def describe(self, name: str = "") -> str:
        return f"s3://{self.path(name)}" if self.store else self.path(name)

    def read(self, name: str) -> bytes:
        if self.store:
            return read_object(self.store, *self.path(name).split("/", 1))
        with self.open(name) as file:
            return bytes(file.read())

    def open(self, name: str) -> Any:
        """Returns a seekable binary file."""
        if self.store:
            return self.filesystem.open_input_file(self.path(name))
        try:
            # pyarrow cannot open a file whose name is not UTF-8.
            return Path(self.path(name)).open("rb")
        except OSError as error:
            raise UnreadableError(f"Could not read {self.path(name)}: {error.strerror}.") from None


def _walk(folder: Path, hidden: tuple[str, ...], parents: frozenset[Path]) -> Iterator[str]:
    # Subsets of a data set are often made of links, so follow them, but not in circles.
    if (real := folder.resolve()) in parents:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise RaytrainError(f"Could not list {folder}: {error.strerror}.") from None
    for entry in entries:
        if not entry.is_dir():
            yield entry.name
        elif not entry.name.startswith(hidden) and entry.name != "lost+found":
            below = _walk(Path(entry.path), hidden, parents | {real})
            yield from (f"{entry.name}/{name}" for name in below)
