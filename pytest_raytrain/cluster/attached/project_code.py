"""The project's own modules, which the workers of an attached cluster do not have."""

import sys
from collections.abc import Iterator
from pathlib import Path

from pytest_raytrain.process.user_code import is_own

# A package that no test has imported may well be data, and is not worth a slow upload.
_LARGEST_UNUSED_BYTES = 10_000_000


def project_modules(root: Path) -> list[str]:
    """Returns the top-level modules and packages under `root` that are imported, or could be."""
    root = root.resolve()
    modules = {name: path for name, path in _imported() if is_own(path, root)}
    for folder in (Path(entry).resolve() for entry in sys.path):
        if is_own(folder, root) and folder.is_dir():
            for path in sorted(folder.iterdir()):
                if path.stem not in sys.modules and _importable(path):
                    modules.setdefault(path.stem, path)
    # Tests and conftests travel by value, and the plugin by itself.
    return [
        str(path)
        for name, path in modules.items()
        if name == path.stem
        and name not in ("conftest", "setup", "pytest_raytrain")
        and not (path.is_file() and (name.startswith("test_") or name.endswith("_test")))
    ]


def _imported() -> Iterator[tuple[str, Path]]:
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__") if "." not in name else None
        if spec and spec.submodule_search_locations:
            yield name, Path(next(iter(spec.submodule_search_locations))).resolve()
        elif spec and (spec.origin or "").endswith(".py"):
            yield name, Path(spec.origin).resolve()


def _importable(path: Path) -> bool:
    if not path.stem.isidentifier():
        return False
    if not (path / "__init__.py").is_file():
        return path.suffix == ".py" and path.is_file()
    total = 0
    for file in path.rglob("*"):
        total += file.stat().st_size if file.is_file() else 0
        if total > _LARGEST_UNUSED_BYTES:
            return False
    return True
