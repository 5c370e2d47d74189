"""Notes which slow libraries the workers use. Each worker imports this module as it starts."""

import contextlib
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from pytest_raytrain.process.user_code import is_installed
from pytest_raytrain.ray_compat import forks


def wanted() -> list[str]:
    """Returns the libraries to preload. A checkout of the user's is left to each worker."""
    folder = Path(os.environ[forks.FOLDER_VARIABLE])
    asked_for = [name for name in forks.ON_DEMAND if (folder / f"{name}.wanted").exists()]
    return list(filter(_is_a_library, asked_for))


def _is_a_library(name: str) -> bool:
    spec = PathFinder.find_spec(name.partition(".")[0])
    return bool(spec and is_installed(spec.origin or ""))


class _Listener:
    """This finder finds nothing, and so hears of every import."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in forks.ON_DEMAND and _is_a_library(name):
            with contextlib.suppress(KeyError, OSError):
                forks.ask_for(Path(os.environ[forks.FOLDER_VARIABLE]), {name})


sys.meta_path.insert(0, _Listener)
