"""Telling the user's code from that of Python, of installed packages and of this plugin.

Every Ray worker imports this module, so it uses only the standard library.
"""

import functools
import os
import re
import sys
import sysconfig
from pathlib import Path

PLUGIN = Path(__file__).resolve().parents[1]
PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
"""Python cannot list the environments that it does not run in, but these names mark them all."""

_PREFIXES = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}
_LIBRARY_FOLDERS = tuple(
    f"{folder}/"
    for kind in ("stdlib", "platstdlib", "purelib", "platlib")
    for folder in (sysconfig.get_path(kind), os.path.realpath(sysconfig.get_path(kind)))
)
# A function that Ray sends by value keeps the file name that it had on the sender's machine.
_OTHER_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.?\d")


def is_installed(file: str) -> bool:
    """Returns whether the file belongs to this Python, or to a package of any environment."""
    return file.startswith(_LIBRARY_FOLDERS) or not PACKAGE_FOLDERS.isdisjoint(file.split("/"))


# A sampler asks about every frame, a hundred times a second.
@functools.lru_cache(maxsize=4096)
def is_library(file: str) -> bool:
    """Returns whether a frame with this file name runs code that is not the user's."""
    is_generated = file.startswith("<")
    is_plugin = f"/{PLUGIN.name}/" in file
    is_other_python = bool(_OTHER_STANDARD_LIBRARY.search(file))
    return is_generated or is_plugin or is_other_python or is_installed(file)


def is_own(path: Path, root: Path) -> bool:
    """Returns whether the path lies in the project at `root`, and in no environment there."""
    if not path.is_relative_to(root) or is_installed(str(path)):
        return False
    environments = (prefix for prefix in _PREFIXES if not root.is_relative_to(prefix))
    return not any(map(path.is_relative_to, environments))


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def loaded_modules() -> dict[str, Path]:
    """Returns the file of each module that this process has loaded and that is not installed."""
    files = {}
    for name, module in list(sys.modules.items()):
        # Some modules would make up an answer to getattr, or warn.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not is_installed(file):
            files[name] = Path(file)
    return files
