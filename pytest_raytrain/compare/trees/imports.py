"""Making a side import its own copy of the project, however the project is installed."""

import contextlib
import importlib.util
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import folder_of, is_editable, origin_of
from pytest_raytrain.process.user_code import is_own, loaded_modules


def other_checkouts(repository: Repository) -> list[Path]:
    """Returns the worktrees and clones of this repository that the environment imports from."""
    editable = [folder_of(origin) for _, origin in _local_installs() if is_editable(origin)]
    repositories = set()
    for folder in {*editable, *(Path(entry).resolve() for entry in sys.path)}:
        if is_own(folder, folder) and folder.is_dir():
            with contextlib.suppress(RaytrainError):
                repositories.add(Repository.around(folder))
    return sorted(
        other.top for other in repositories - {repository} if repository.shares_history_with(other)
    )


def python_path(checkouts: Sequence[Path], tree: Path, files: Sequence[str], inherited: str) -> str:
    """Returns the PYTHONPATH of a side with `files` in `tree`. The working tree is `checkouts[0]`.

    It comes before both site-packages and an editable install, and Ray's workers inherit it.
    """
    top = checkouts[0]
    inside = (_within(Path(entry).resolve(), checkouts) for entry in sys.path)
    folders = [tree / folder for folder in inside if folder is not None]
    folders += [tree / name.parent for name in _top_level(files) if _is_imported(name, checkouts)]
    folders += [tree / folder for folder in _sources_of_builds(top, files, strict=tree == top)]
    entries = [Path(entry).resolve() for entry in inherited.split(os.pathsep) if entry]
    folders += [folder for folder in entries if _within(folder, checkouts) is None]
    return os.pathsep.join(dict.fromkeys(map(str, folders)))


def _within(path: Path, checkouts: Iterable[Path]) -> Path | None:
    """Returns the path from the top of its checkout, the innermost if one lies inside another."""
    holders = [checkout for checkout in checkouts if is_own(path, checkout)]
    return path.relative_to(max(holders)) if holders else None


def _top_level(files: Iterable[str]) -> Iterator[PurePath]:
    """Yields the packages and modules that are in no package."""
    paths = [PurePath(name) for name in files if name.endswith(".py")]
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    for module in sorted({*packages, *(path.with_suffix("") for path in paths)}):
        if module.name.isidentifier() and packages.isdisjoint(module.parents):
            yield module


def _is_imported(module: PurePath, checkouts: Sequence[Path]) -> bool:
    """Returns whether importing that name here gives the project's code, or a build of it."""
    try:
        spec = importlib.util.find_spec(module.name)
    except (ImportError, ValueError):
        return False
    if spec is None or not spec.origin or not spec.has_location:
        return False
    origin = Path(spec.origin).resolve()
    if inside := _within(origin, checkouts):
        location = inside.parent if inside.name == "__init__.py" else inside.with_suffix("")
        # It may have moved between the sides, as into src/; but a namesake may lie anywhere.
        return location == module or (_is_usual(module) and not (checkouts[0] / module).exists())
    return _is_usual(module) and "site-packages" in origin.parts


def _is_usual(module: PurePath) -> bool:
    return module.parent.parts in ((), ("src",))


def _local_installs() -> Iterator[tuple[metadata.Distribution, dict[str, Any]]]:
    """Yields each install from a local path, with the contents of its direct_url.json."""
    for install in metadata.distributions():
        origin = origin_of(install)
        if origin.get("url", "").startswith("file:"):
            yield install, origin


def _sources_of_builds(top: Path, files: Sequence[str], *, strict: bool) -> Iterator[str]:
    """Yields, for each ordinary install from a local path, the folder with most of its files."""
    for build, origin in _local_installs():
        if is_editable(origin):
            continue
        installed = {str(file) for file in build.files or () if file.suffix == ".py"}
        folders = Counter(
            "/".join(parts[:cut])
            for parts in (name.split("/") for name in files)
            for cut in range(len(parts))
            if "/".join(parts[cut:]) in installed
        )
        is_ours = "dir_info" in origin and _has_code(folder_of(origin), top, files)
        folder, count = (folders.most_common(1) or [("", 0)])[0]
        if count and (is_ours or 2 * count >= len(installed)):
            yield folder
        elif strict and is_ours and installed:
            raise RaytrainError(
                f"{build.name} is installed from this repository, where its files have other "
                "names, so both sides would run that one build. Lay it out as it is imported."
            )


def _has_code(folder: Path, top: Path, files: Iterable[str]) -> bool:
    """A folder in the tree may still be another project's: a clone, or one that is ignored."""
    return folder.is_relative_to(top) and any(
        name.endswith(".py") and (top / name).is_relative_to(folder) for name in files
    )


def imported_from(checkouts: Sequence[Path], tree: Path) -> list[str]:
    """Returns the modules that this process has from one of those checkouts, and not `tree`."""
    names = []
    for name, file in loaded_modules().items():
        # What the copy only links to is ignored by git, and is its own as well.
        path = file if file.is_relative_to(tree) else file.resolve()
        holders = [checkout for checkout in (*checkouts, tree) if is_own(path, checkout)]
        if file.is_absolute() and holders and max(holders) != tree:
            names.append(name)
    return sorted(names)
