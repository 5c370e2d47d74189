"""The modules that a file names in its import statements, and those that they name in turn.

One process imports a module only once, so what a later test uses cannot be seen while it runs.
"""

import ast
import importlib.util
import sysconfig
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from pytest_raytrain.inputs.project import PLUGIN, Project

WORKLOADS = f"{PLUGIN.name}.workloads"
_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING")
_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()


@dataclass
class Imported:
    files: set[Path] = field(default_factory=set)
    """Also those outside the project that are no library's, as of a sibling's editable install."""
    packages: set[str] = field(default_factory=set)
    """The top-level modules that lie outside the project."""

    def add(self, other: "Imported") -> None:
        self.files |= other.files
        self.packages |= other.packages


class ImportGraph:
    def __init__(self, project: Project, sites: Collection[Path]) -> None:
        self._project, self._sites = project, sites
        self._of_file: dict[Path, Imported] = {}
        self._of_name: dict[str, Imported] = {}

    def closure(self, files: Iterable[Path], modules: Iterable[str] = ()) -> Imported:
        """An import inside a function counts, whether or not that function runs."""
        found = Imported(set(files))
        for name in modules:
            found.add(self._resolve(name))
        unread = list(found.files)
        while unread:
            if (file := unread.pop()) not in self._of_file:
                self._of_file[file] = self._read(file)
            unread += self._of_file[file].files - found.files
            found.add(self._of_file[file])
        return found

    def _read(self, file: Path) -> Imported:
        found = Imported()
        for level, name in _statements(file):
            if level == 0:
                found.add(self._resolve(name))
            elif level <= len(file.parents):
                folder = file.parents[level - 1]
                found.files |= {folder / "__init__.py"} & self._project.files
                found.add(self._descend([str(folder)], name.split("."), ""))
            if f"{name}.".startswith(f"{WORKLOADS}.") and not self._holds_plugin:
                found.packages.add(WORKLOADS)
        return found

    @property
    def _holds_plugin(self) -> bool:
        return PLUGIN / "workloads/__init__.py" in self._project.files

    def _resolve(self, name: str) -> Imported:
        if name not in self._of_name:
            top, *rest = name.split(".")
            try:
                spec = importlib.util.find_spec(top)
            except (ImportError, ValueError):
                spec = None
            if top == PLUGIN.name and not self._holds_plugin:
                spec = None
            self._of_name[name] = self._follow(spec, rest, top) if spec else Imported()
        return self._of_name[name]

    def _follow(self, spec: ModuleSpec, rest: Sequence[str], top: str) -> Imported:
        """The module of this spec, and those that the rest of a dotted name adds below it."""
        found, folders = Imported(), list(spec.submodule_search_locations or ())
        if spec.origin and spec.has_location:
            path = Path(spec.origin).resolve()
            if path in self._project.files:
                found.files.add(path)
            elif any(map(path.is_relative_to, self._sites)):
                return Imported(packages={top} - {""})
            elif path.is_relative_to(_STANDARD):
                return found
            elif not path.is_relative_to(self._project.top):
                found = Imported({path}, {top} - {""})
        found.add(self._descend(folders, rest, top))
        return found

    def _descend(self, folders: list[str], names: Sequence[str], top: str) -> Imported:
        # The last of the names may be a function's, which no finder knows.
        spec = PathFinder.find_spec(names[0], folders) if folders and names else None
        if spec and not spec.origin:
            # The path of a namespace package would look for its parent among the loaded modules.
            inner = [str(Path(folder, names[0])) for folder in folders]
            return self._descend(inner, names[1:], top)
        return self._follow(spec, names[1:], top) if spec else Imported()


def _statements(file: Path) -> Iterator[tuple[int, str]]:
    """The level of each import, which is 0 unless it is relative, and its dotted name."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes: list[ast.AST] = [ast.parse(file.read_bytes())] if file.suffix == ".py" else []
    except (OSError, SyntaxError, ValueError):
        return  # Python cannot import it either.
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
            nodes += node.orelse
        elif not isinstance(node, ast.expr):
            nodes += ast.iter_child_nodes(node)
