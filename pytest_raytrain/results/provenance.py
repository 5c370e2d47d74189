"""The code that a run measured. Recorded and shown, never part of a baseline's key."""

import contextlib
import functools
import platform
import sys
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.git import git
from pytest_raytrain.text import digest

_LIBRARIES = ("ray", "torch", "torchvision", "pyarrow", "numpy", "pandas", "pillow", "boto3")
_GIT_TIMEOUT_S = 10


@functools.cache
def provenance(root: Path, outputs: tuple[Path, ...]) -> dict[str, object]:
    """Fields of a `Run`, read once a process. The files under `outputs` are not code."""
    found: dict[str, object] = {"versions": _versions()}
    with contextlib.suppress(RaytrainError):
        lines = git(root, "rev-parse", "--show-toplevel", "HEAD", timeout_s=_GIT_TIMEOUT_S)
        top, found["commit"] = lines.splitlines()[-2:]
        root = Path(top)
        found["dirty"] = _is_dirty(root, [path.resolve() for path in outputs])
    return found | {"distributions": _distributions(root)}


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in (*_LIBRARIES, "pytest-raytrain"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _is_dirty(top: Path, outputs: Collection[Path]) -> bool:
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"]
    entries = git(top, "status", *options, timeout_s=_GIT_TIMEOUT_S).split("\0")
    return any(
        "__pycache__" not in path.parts and not any(map(path.is_relative_to, outputs))
        for path in (top / entry[3:] for entry in entries if entry)
    )


def _distributions(top: Path) -> str:
    """Without the project's own, whose version may follow its commit.

    Their folders are named NAME-VERSION, and reading their metadata would take half a second.
    """
    names = set()
    for folder in (one for entry in sys.path for one in Path(entry).glob("*.dist-info")):
        origin = metadata.PathDistribution(folder).read_text("direct_url.json") or ""
        if not any(top.as_uri() + end in origin for end in '/"'):
            names.add(folder.stem.lower())
    return digest([platform.python_version(), *sorted(names)], 16)
