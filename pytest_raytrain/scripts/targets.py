"""Runs a file, or a module as `python -m` does, as `__main__`. It imports no other library."""

import importlib.machinery
import importlib.util
import os
import runpy
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.errors import RaytrainError


@dataclass(frozen=True)
class Target:
    name: str
    folder: Path
    """Python would put this folder first on its path."""
    file: Path | None
    """This is None for a module."""
    args: list[str]

    def run_as_main(self) -> None:
        sys.argv = [str(self.file or self.name), *self.args]
        sys.path.insert(0, str(self.folder))
        if self.file:
            runpy.run_path(str(self.file), run_name="__main__")
        else:
            self._check_module()
            runpy.run_module(self.name, run_name="__main__", alter_sys=True)

    def _check_module(self) -> None:
        """Finding a module imports its packages, whose own errors are raised as they are."""
        try:
            spec, missing = importlib.util.find_spec(self.name), self.name
        except ModuleNotFoundError as error:
            spec, missing = None, str(error.name)
            if not f"{self.name}.".startswith(f"{missing}."):
                raise
        if spec is None:
            raise RaytrainError(f"There is no module {missing} in {self.folder} or installed.")
        is_package = spec.submodule_search_locations is not None
        if is_package and not importlib.util.find_spec(f"{self.name}.__main__"):
            raise RaytrainError(f"{self.name} is a package without a __main__.py. Name a module.")


def target_of(
    path: str | os.PathLike[str] | None,
    module: str | None,
    args: str | Iterable[object],
    root: Path,
) -> Target:
    """Looks for the file or the module from the working directory, and then from the rootdir."""
    words = shlex.split(args) if isinstance(args, str) else list(map(str, args))
    if path is not None and module is None:
        path = Path(path).expanduser()
        places = list(dict.fromkeys([path.resolve(), (root / path).resolve()]))
        if file := next((place for place in places if place.is_file()), None):
            return Target(file.name, file.parent, file, words)
        raise RaytrainError(f"There is no script at {' or at '.join(map(str, places))}.")
    if path is not None or module is None:
        raise RaytrainError("throughput.script takes either a path or module=.")
    if module.endswith(".py") or not all(part and "/" not in part for part in module.split(".")):
        raise RaytrainError(f"A module is named as in shop.train; not {module!r}.")
    folders = [Path.cwd(), root.resolve()]
    top, find = module.partition(".")[0], importlib.machinery.PathFinder.find_spec
    home = next((folder for folder in folders if find(top, [str(folder)])), folders[0])
    return Target(module, home, None, words)
