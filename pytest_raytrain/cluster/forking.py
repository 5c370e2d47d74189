"""The driver's part in forking a local cluster's workers: whether it may, and the switch."""

import contextlib
import functools
import importlib.metadata
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from pytest_raytrain.inputs.project import is_own
from pytest_raytrain.ray_compat import forks

LAUNCHER = Path(forks.__file__).with_name("launcher.py")
DEMAND = f"{forks.__name__}.demand"
# torch, NumPy and Arrow read variables with such names as they are imported.
_READ_ON_IMPORT = re.compile(rb"\b(G?OMP|KMP|MKL|OPENBLAS|NPY|ARROW|(PY)?TORCH)_[A-Z]")
# Ray 2.55 reads a worker's job once, as it is imported, so a fork has none and crashes.
_FIRST_RAY_WITH_FORKS = Version("2.61")


@dataclass(frozen=True)
class ForkSwitch:
    folder: Path

    @property
    def variables(self) -> dict[str, str]:
        """For the cluster's processes."""
        return {forks.FOLDER_VARIABLE: str(self.folder), forks.SWITCH_VARIABLE: str(self._file)}

    def turn(self, *, on: bool) -> None:
        if not on:
            self._file.unlink(missing_ok=True)
        elif self.folder.exists():
            self._file.touch()

    def ask_for_our_libraries(self) -> None:
        """The workers are likely to need what the driver has, and else would each import it."""
        forks.ask_for(self.folder, sys.modules.keys())

    @contextlib.contextmanager
    def off(self) -> Iterator[None]:
        self.turn(on=False)
        try:
            yield
        finally:
            self.turn(on=True)

    @property
    def _file(self) -> Path:
        return self.folder / "on"


def ray_can_fork() -> bool:
    """It does not import Ray, since the cluster starts while the driver does that."""
    return Version(importlib.metadata.version("ray")) >= _FIRST_RAY_WITH_FORKS


def needs_fresh_workers(root: Path) -> bool:
    """Whether the project's code may count on running before a worker imports its libraries."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.startswith("pytest_raytrain"):
            continue
        # A fork may hold the standard library's module of the same name already.
        if _is_of(root, file) and (name in sys.stdlib_module_names or _names_a_variable(file)):
            return True
    return False


@functools.cache
def _is_of(root: Path, file: str) -> bool:
    return "-packages/" not in file and is_own(Path(file).resolve(), root.resolve())


@functools.cache
def _names_a_variable(file: str) -> bool:
    return Path(file).is_file() and bool(_READ_ON_IMPORT.search(Path(file).read_bytes()))
