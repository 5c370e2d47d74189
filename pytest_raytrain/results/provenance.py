"""The code that a run measured. It is recorded and shown, but is no part of a baseline's key."""

import contextlib
import functools
import logging
import os
import platform
import sys
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.git import OwnershipError, blob_ids, git
from pytest_raytrain.process.user_code import is_installed
from pytest_raytrain.text import digest, printable

_LIBRARIES = ("ray", "torch", "torchvision", "pyarrow", "numpy", "pandas", "pillow", "boto3")
_GIT_TIMEOUT_S = 10
_log = logging.getLogger(__name__)


@functools.cache
def provenance(root: Path, outputs: tuple[Path, ...]) -> dict[str, object]:
    """Returns fields of a `Run`, read once in a process. The files under `outputs` are not code."""
    fields: dict[str, object] = {"versions": _versions()}
    try:
        lines = git(root, "rev-parse", "--show-toplevel", "HEAD", timeout_s=_GIT_TIMEOUT_S)
        top, fields["commit"] = lines.splitlines()[-2:]
        root = Path(top)
        changed = _changed(root, [path.resolve() for path in outputs])
        fields["dirty"] = bool(changed)
        if changed:
            fields["edits"] = _edits(root, changed)
    except RaytrainError as error:
        if isinstance(error, OwnershipError):
            _log.warning("A baseline will not record its commit, and none is replayed. %s", error)
    return fields | {"distributions": _distributions(root)}


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in (*_LIBRARIES, "pytest-raytrain"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _changed(top: Path, outputs: Collection[Path]) -> dict[str, bool]:
    """Returns the files that differ from HEAD's, each with whether git tracks it."""
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"]
    entries = git(top, "status", *options, timeout_s=_GIT_TIMEOUT_S).split("\0")
    return {
        entry[3:]: not entry.startswith("??")
        for entry in filter(None, entries)
        if "__pycache__" not in entry and not any(map((top / entry[3:]).is_relative_to, outputs))
    }


def _edits(top: Path, changed: dict[str, bool]) -> dict[str, str]:
    """An untracked file that is no code may be large or private, so it is not named."""
    names = [
        name
        for name, tracked in changed.items()
        if (tracked or (name.endswith(".py") and not is_installed(name)))
        and name == printable(name)
    ]
    present = [name for name in names if (top / name).is_file() and not (top / name).is_symlink()]
    deleted = [name for name in names if not os.path.lexists(top / name)]
    return dict(zip(present, blob_ids(top, present), strict=True)) | dict.fromkeys(deleted, "")


def _distributions(top: Path) -> str:
    """Returns a digest of those installed, but not the project's, whose version may follow git.

    Their folders are named NAME-VERSION, and reading their metadata would take half a second.
    """
    names = set()
    for folder in (info for entry in sys.path for info in Path(entry).glob("*.dist-info")):
        origin = metadata.PathDistribution(folder).read_text("direct_url.json") or ""
        if not any(top.as_uri() + end in origin for end in '/"'):
            names.add(folder.stem.lower())
    return digest([platform.python_version(), *sorted(names)], 16)
