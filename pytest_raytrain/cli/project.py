"""The pytest project around the working directory, without loading its conftests."""

import configparser
import tomllib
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
    folders = [Path.cwd(), *Path.cwd().parents]
    for path in (folder / name for folder in folders for name in _FILES):
        if path.is_file() and (settings := _settings(path)) is not None:
            chosen = str(settings.get("raytrain_baselines", "baselines")).strip()
            return path.parent / Path(chosen).expanduser()
    for marker in ("pyproject.toml", ".git"):
        for folder in folders:
            if (folder / marker).exists():
                return folder / "baselines"
    return Path("baselines")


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
        raise RaytrainError(f"Could not read {path}: {error}. Pass --baselines.") from None
    for section in _FILES[path.name]:
        found = sections
        for name in section.split("."):
            found = found[name] if found is not None and name in found else None
        if found is not None:
            return found
    return {} if "pytest" in path.name else None
