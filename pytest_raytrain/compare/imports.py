"""Making a side import its own copy of the project, however the project is installed."""

import importlib.util
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path, PurePath
from urllib.parse import unquote, urlsplit

from pytest_raytrain.cluster.user_code import is_own
from pytest_raytrain.errors import RaytrainError


def python_path(top: Path, tree: Path, files: Sequence[str], inherited: str) -> str:
    """The PYTHONPATH of a side whose `files` are in `tree`, where ours are in `top`.

    It comes before both site-packages and an editable install, and Ray's workers inherit it.
    """
    ours = [Path(entry).resolve() for entry in sys.path]
    folders = [tree / folder.relative_to(top) for folder in ours if is_own(folder, top)]
    folders += [tree / module.parent for module in _top_level(files) if _is_installed(module, top)]
    folders += [tree / folder for folder in _sources_of_builds(top, files, strict=tree == top)]
    given = filter(None, inherited.split(os.pathsep))
    folders += [folder for one in given if not is_own(folder := Path(one).resolve(), top)]
    return os.pathsep.join(dict.fromkeys(map(str, folders)))


def _top_level(files: Iterable[str]) -> Iterator[PurePath]:
    """The packages and modules that are in no package."""
    paths = [PurePath(name) for name in files if name.endswith(".py")]
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    for module in sorted({*packages, *(path.with_suffix("") for path in paths)}):
        if module.name.isidentifier() and packages.isdisjoint(module.parents):
            yield module


def _is_installed(module: PurePath, top: Path) -> bool:
    """Whether importing that name here gives the project's code, or a build of it."""
    try:
        spec = importlib.util.find_spec(module.name)
    except (ImportError, ValueError):
        return False
    if spec is None or not spec.origin or not spec.has_location:
        return False
    origin = Path(spec.origin).resolve()
    if is_own(origin, top):
        found = origin.parent if origin.name == "__init__.py" else origin.with_suffix("")
        # It may have moved between the sides, as into src/; but a namesake may lie anywhere.
        return found == top / module or (_is_usual(module) and not (top / module).exists())
    return _is_usual(module) and "site-packages" in origin.parts


def _is_usual(module: PurePath) -> bool:
    return module.parent.parts in ((), ("src",))


def _sources_of_builds(top: Path, files: Sequence[str], *, strict: bool) -> Iterator[str]:
    """For each ordinary install of a local folder or wheel: where most of its files lie here."""
    for build in metadata.distributions():
        origin = json.loads(build.read_text("direct_url.json") or "{}")
        if not origin.get("url", "").startswith("file:") or origin.get("dir_info", {}).get(
            "editable"
        ):
            continue
        installed = {str(file) for file in build.files or () if file.suffix == ".py"}
        folders = Counter(
            "/".join(parts[:cut])
            for parts in (name.split("/") for name in files)
            for cut in range(len(parts))
            if "/".join(parts[cut:]) in installed
        )
        is_ours = "dir_info" in origin and _has_code(origin["url"], top, files)
        folder, count = (folders.most_common(1) or [("", 0)])[0]
        if count and (is_ours or 2 * count >= len(installed)):
            yield folder
        elif strict and is_ours and installed:
            raise RaytrainError(
                f"{build.name} is installed from this repository, where its files have other "
                "names, so both sides would run that one build. Lay it out as it is imported."
            )


def _has_code(url: str, top: Path, files: Iterable[str]) -> bool:
    """A folder in the tree may still be another project's: a clone, or one that is ignored."""
    folder = Path(unquote(urlsplit(url).path)).resolve()
    return folder.is_relative_to(top) and any(
        name.endswith(".py") and (top / name).is_relative_to(folder) for name in files
    )


def imported_from(top: Path) -> list[str]:
    """The modules of this process whose code is in that tree."""
    found = []
    for name, module in list(sys.modules.items()):
        # Not getattr: some modules make up an answer, or warn.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith("/") and is_own(Path(file).resolve(), top):
            found.append(name)
    return sorted(found)
