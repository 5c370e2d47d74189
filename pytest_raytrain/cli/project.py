"""Reads the settings of the pytest project around us, without loading its conftests."""

import configparser
import contextlib
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_raytrain.errors import RaytrainError

# pytest looks for these files in this order, and reads these sections.
_FILES = {
    "pytest.toml": ["pytest"],
    ".pytest.toml": ["pytest"],
    "pytest.ini": ["pytest"],
    ".pytest.ini": ["pytest"],
    "pyproject.toml": ["tool.pytest.ini_options", "tool.pytest"],
    "tox.ini": ["pytest"],
    "setup.cfg": ["tool:pytest"],
}


def baselines_folder(chosen: Path | None) -> Path:
    if chosen:
        return chosen
    try:
        root, settings = _project()
    except RaytrainError as error:
        raise RaytrainError(f"{error} Pass --baselines.") from None
    if root:
        folder = str(settings.get("raytrain_baselines", "baselines")).strip()
        return root / Path(folder).expanduser()
    for marker in ("pyproject.toml", ".git"):
        for parent in (Path.cwd(), *Path.cwd().parents):
            if (parent / marker).exists():
                return parent / "baselines"
    return Path("baselines")


def prepare_command(arguments: Sequence[str]) -> tuple[Path | None, str | None]:
    """Returns the folder in which `raytrain_prepare` runs, and its value. `-o` overrides it."""
    root, settings = _project()
    command = settings.get("raytrain_prepare")
    for argument in arguments:
        if override := re.fullmatch(r"(?s)(?:-o|--override-ini=)?raytrain_prepare=(.*)", argument):
            command = override[1]
    return root, command


def _project() -> tuple[Path | None, Any]:
    """Returns the folder of pytest's configuration file, if there is one, and its settings."""
    for path in (folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in _FILES):
        if path.is_file() and (settings := _settings(path)) is not None:
            return path.parent, settings
    return None, {}


def _settings(path: Path) -> Any:
    """Returns pytest's settings in the file, or None if the file is not pytest's."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix == ".toml":
            sections: Any = tomllib.loads(text)
        else:
            sections = configparser.ConfigParser(interpolation=None, strict=False)
            sections.read_string(text)
    except (OSError, ValueError, configparser.Error) as error:
        raise RaytrainError(f"Could not read {path}: {error}.") from None
    for section in _FILES[path.name]:
        with contextlib.suppress(KeyError):
            table = sections
            for name in section.split("."):
                table = table[name]
            return table
    return {} if "pytest" in path.name else None
