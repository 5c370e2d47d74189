"""Decides whether a local cluster may fork its workers, and switches that on and off."""

import contextlib
import functools
import importlib.metadata
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from pytest_raytrain.process.user_code import is_installed, is_own
from pytest_raytrain.ray_compat import forks

# torch, NumPy and Arrow read variables with such names as they are imported.
_READ_ON_IMPORT = re.compile(rb"\b(G?OMP|KMP|MKL|OPENBLAS|NPY|ARROW|(PY)?TORCH)_[A-Z]")
# Ray 2.55 reads a worker's job once, as it is imported, so a fork has none and crashes.
_FIRST_RAY_WITH_FORKS = Version("2.61")


@dataclass(frozen=True)
class ForkSwitch:
    file: Path
    """Workers are forked while this file exists. It lies in the folder of the fork servers."""

    @property
    def variables(self) -> dict[str, str]:
        return {forks.FOLDER_VARIABLE: str(self.file.parent), forks.SWITCH_VARIABLE: str(self.file)}

    def turn(self, *, on: bool) -> None:
        if not on:
            self.file.unlink(missing_ok=True)
        elif self.file.parent.exists():
            self.file.touch()

    @contextlib.contextmanager
    def off(self) -> Iterator[None]:
        self.turn(on=False)
        try:
            yield
        finally:
            self.turn(on=True)


def ray_can_fork() -> bool:
    return Version(importlib.metadata.version("ray")) >= _FIRST_RAY_WITH_FORKS


def needs_fresh_workers(root: Path) -> bool:
    """Returns whether the project's code may count on running before a worker's libraries load.

    A task that sets MKL_NUM_THREADS and then imports torch gets that many threads only in a fresh
    worker. The warm-up's forks also run the counted rounds, so the rate would be of other work.
    """
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.startswith("pytest_raytrain"):
            continue
        # A fork may hold the standard library's module of the same name already.
        if _is_under(root, file) and (name in sys.stdlib_module_names or _names_a_variable(file)):
            return True
    return False


@functools.cache
def _is_under(root: Path, file: str) -> bool:
    return not is_installed(file) and is_own(Path(file).resolve(), root.resolve())


@functools.cache
def _names_a_variable(file: str) -> bool:
    return Path(file).is_file() and bool(_READ_ON_IMPORT.search(Path(file).read_bytes()))
