"""The folders that a test listed, so that a new file in one of them counts as a change.

A listing is named "data/" for all files under that folder, or "conf/*.yaml" for those of one kind
directly in it.
"""

import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from pytest_raytrain.inputs.recorder import Reach


class Listing(NamedTuple):
    folder: Path
    suffix: str | None

    @classmethod
    def named(cls, name: str, root: Path) -> "Listing":
        folder, _, pattern = name.rpartition("/")
        return cls(Path(os.path.normpath(root / folder)), pattern[1:] if pattern else None)

    def name(self, root: Path) -> str:
        pattern = "" if self.suffix is None else f"*{self.suffix}"
        return f"{os.path.relpath(self.folder, root)}/{pattern}"

    def holds(self, file: Path) -> bool:
        if self.suffix is None:
            return str(file).startswith(f"{self.folder}/")
        return (file.parent, file.suffix) == (self.folder, self.suffix)

    def among(self, files: Iterable[Path]) -> set[Path]:
        return set(filter(self.holds, files))


def listings(reach: Reach, folders: Collection[Path]) -> list[Listing]:
    """`folders` are all of the project's."""
    # Python lists a folder to import from it, which says nothing about the other files there.
    modules = [file for file in reach.files if file.suffix == ".py"]
    paths = [Path(entry).resolve() / "module.py" for entry in sys.path]
    of_code = {folder for file in (*modules, *paths) for folder in file.parents}
    of_data = reach.folders.intersection(folders) - of_code
    found = [Listing(folder, None) for folder in of_data if of_data.isdisjoint(folder.parents)]
    kinds = {Listing(file.parent, file.suffix) for file in reach.found}
    return found + [kind for kind in kinds if kind.folder in of_code & reach.folders]
