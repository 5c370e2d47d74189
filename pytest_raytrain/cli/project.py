"""The pytest project around the working directory, without loading its conftests."""

import configparser
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_raytrain.errors import RaytrainError

# In the order in which pytest looks for them, each with the sections that it reads.
_FILES = {
    "pytest.toml": ["pytest"],
    ".pytest.toml": ["pytest"],
    "pytest.ini": ["pytest"],
    ".pytest.ini": ["pytest"],
    "pyproject.toml": ["tool.pytest.ini_options", "tool.pytest"],
    "tox.ini": ["pytest"],
    "setup.cfg": ["tool:pytest"],
}


def baselines_folder(given: Path | None) -> Path:
    if given:
        return given
    try:
        found = _project()
    except RaytrainError as error:
        raise RaytrainError(f"{error} Pass --baselines.") from None
    if found:
        root, settings = found
        return (
            root / Path(str(settings.get("raytrain_baselines", "baselines")).strip()).expanduser()
        )
    folders = [Path.cwd(), *Path.cwd().parents]
    for marker in ("pyproject.toml", ".git"):
        for folder in folders:
            if (folder / marker).exists():
                return folder / "baselines"
    return Path("baselines")


def prepare_command(arguments: Sequence[str]) -> tuple[Path | None, str | None]:
    """Returns the folder in which `raytrain_prepare` runs, and its value. `-o` overrides it."""
    root, settings = _project() or (None, {})
    command = settings.get("raytrain_prepare")
    for argument in arguments:
        if override := re.fullmatch(r"(?s)(?:-o|--override-ini=)?raytrain_prepare=(.*)", argument):
            command = override[1]
    return root, command


def _project() -> tuple[Path, Any] | None:
    """Returns the folder of pytest's configuration file, and the settings in that."""
    for path in (folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in _FILES):
        if path.is_file() and (settings := _settings(path)) is not None:
            return path.parent, settings
    return None


def _settings(path: Path) -> Any:
    """None if the file is not pytest's."""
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
        found = sections
        for name in section.split("."):
            found = found[name] if found is not None and name in found else None
        if found is not None:
            return found
    return {} if "pytest" in path.name else None
