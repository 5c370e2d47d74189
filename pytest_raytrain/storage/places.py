"""A folder and an S3 prefix, read in the same way."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.store import S3Store, list_objects, read_object


class UnreadableError(RaytrainError):
    """One file is missing, closed to us or damaged. A store that fails is another matter."""


class Place(Protocol):
    def names(self) -> list[str]:
        """Every file's path below here, with `/` between its parts."""

    def read(self, name: str) -> bytes: ...

    def open(self, name: str) -> Any:
        """A seekable file."""

    def describe(self, name: str = "") -> str: ...


@dataclass(frozen=True)
class Folder:
    path: Path

    def names(self) -> list[str]:
        return [""] if self.path.is_file() else list(self._walk(self.path, frozenset()))

    def _walk(self, folder: Path, parents: frozenset[Path]) -> Iterator[str]:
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
            elif not entry.name.startswith(".") and entry.name != "lost+found":
                below = self._walk(Path(entry.path), parents | {real})
                yield from (f"{entry.name}/{name}" for name in below)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    def open(self, name: str) -> Any:
        try:
            return (self.path / name).open("rb")
        except OSError as error:
            raise UnreadableError(f"Could not read {self.path / name}: {error.strerror}.") from None

    def describe(self, name: str = "") -> str:
        return str(self.path / name)


@dataclass(frozen=True)
class Prefix:
    store: S3Store
    bucket: str
    prefix: str

    def names(self) -> list[str]:
        keys = list_objects(self.store, self.bucket, self.prefix)
        if not keys and self.prefix.endswith(".parquet"):
            return [""]
        start = len(self.prefix) + 1 if self.prefix else 0
        return [key[start:] for key in keys if not key.endswith("/")]

    def read(self, name: str) -> bytes:
        return read_object(self.store, self.bucket, self._key(name))

    def open(self, name: str) -> Any:
        return self.store.filesystem.open_input_file(f"{self.bucket}/{self._key(name)}")

    def describe(self, name: str = "") -> str:
        return f"s3://{self.bucket}/{self._key(name)}"

    def _key(self, name: str) -> str:
        return "/".join(filter(None, (self.prefix, name)))
