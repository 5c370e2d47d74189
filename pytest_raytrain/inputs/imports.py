"""The modules that a file names in its import statements, and those that they name in turn.

One process imports a module only once, so what a later test uses cannot be seen while it runs.
"""

import ast
import importlib.util
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from pytest_raytrain.inputs.installed import site_folders
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.process.user_code import PLUGIN, is_installed, is_own

_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING")


@dataclass
class Imported:
    files: set[Path] = field(default_factory=set)
    """These include files outside the project that are not installed, as of an editable sibling."""
    outside_modules: set[str] = field(default_factory=set)
    """The top-level modules of those files that lie outside the project."""

    def add(self, other: "Imported") -> None:
        self.files |= other.files
        self.outside_modules |= other.outside_modules


class ImportGraph:
    def __init__(self, project: Project) -> None:
        self._project, self._sites = project, site_folders()
        self._of_file: dict[Path, Imported] = {}
        self._of_name: dict[str, Imported] = {}

    def closure(self, files: Iterable[Path], modules: Iterable[str] = ()) -> Imported:
        """Returns all that these import in turn, also inside functions that may never run."""
        imported = Imported(set(files))
        for name in modules:
            imported.add(self._resolve(name))
        unread = list(imported.files)
        while unread:
            if (file := unread.pop()) not in self._of_file:
                self._of_file[file] = self._read(file)
            unread += self._of_file[file].files - imported.files
            imported.add(self._of_file[file])
        return imported

    def _read(self, file: Path) -> Imported:
        imported = Imported()
        for level, name in _statements(file):
            if level == 0:
                imported.add(self._resolve(name))
            elif level <= len(file.parents):
                folder = file.parents[level - 1]
                imported.files |= {folder / "__init__.py"} & self._project.files
                imported.add(self._descend([str(folder)], name.split("."), ""))
        return imported

    def _resolve(self, name: str) -> Imported:
        if name not in self._of_name:
            self._of_name[name] = self._find(*name.split("."))
        return self._of_name[name]

    def _find(self, top: str, *rest: str) -> Imported:
        if top == PLUGIN.name:
            # A checkout of the plugin stands for its install, however that was made.
            plugin = self._project.rules.plugin
            return self._descend([str(self._project.top / plugin)] if plugin else [], rest, top)
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            spec = None
        return self._follow(spec, rest, top) if spec else Imported()

    def _follow(self, spec: ModuleSpec, rest: Sequence[str], top: str) -> Imported:
        """Returns the spec's module, and those that the rest of a dotted name adds below it."""
        imported, folders = Imported(), list(spec.submodule_search_locations or ())
        if spec.origin and spec.has_location:
            path, project = Path(spec.origin).resolve(), self._project
            if path in project.files:
                imported.files.add(path)
            elif is_installed(str(path)) or any(map(path.is_relative_to, self._sites)):
                return imported
            elif not is_own(path, project.top):
                imported = Imported({path}, {top} - {""})
            elif not project.rules.never_counts(project.name_of(path)):
                imported.files.add(path)  # Git ignores it, but it may import a module that counts.
        imported.add(self._descend(folders, rest, top))
        return imported

    def _descend(self, folders: list[str], names: Sequence[str], top: str) -> Imported:
        # The last of the names may be a function's, which no finder knows.
        spec = PathFinder.find_spec(names[0], folders) if folders and names else None
        if spec and not spec.origin:
            # The path of a namespace package would look for its parent among the loaded modules.
            inner = [str(Path(folder, names[0])) for folder in folders]
            return self._descend(inner, names[1:], top)
        return self._follow(spec, names[1:], top) if spec else Imported()


def _statements(file: Path) -> Iterator[tuple[int, str]]:
    """Yields the level of each import, which is 0 unless it is relative, and its dotted name."""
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
