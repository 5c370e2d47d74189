"""Finding the baselines whose test is certainly gone: the user will delete what is listed.

That a test was not collected shows little, since it may need a GPU, a variable or an option. So
the source must no longer define it, and no other project that may share the folder must either.
"""

import contextlib
import json
import os
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs import definitions
from pytest_raytrain.inputs.imports import ImportGraph
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.model.measurement import Key
from pytest_raytrain.plugin.input_hooks import unrecorded
from pytest_raytrain.plugin.marker import key_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.parameters import parameters_of
from pytest_raytrain.process.git import SUBMODULE, git
from pytest_raytrain.process.stack_samples import is_library
from pytest_raytrain.results.baselines import Baselines

_CONFIGURATIONS = {"pyproject.toml", "tox.ini", "setup.cfg", "setup.py"}
_CONFIGURATIONS |= {f"{dot}pytest.{kind}" for dot in ("", ".") for kind in ("ini", "toml")}


def stale_baselines(
    session: pytest.Session, collected: Sequence[pytest.Item], selected: int
) -> list[str]:
    """There are none unless the run collected all that its arguments name."""
    config = session.config
    narrowed = selected < len(collected) or any("::" in arg for arg in config.args)
    if narrowed or session.testsfailed or config.getoption("lf", False):
        return []
    sources = _Sources(config, collected)
    with unrecorded(config), contextlib.suppress(RaytrainError, OSError):
        return [
            os.path.relpath(path, config.invocation_params.dir)
            for path, baseline in Baselines(config.stash[SETTINGS].baselines).stored()
            if sources.lack(baseline.key)
        ]
    return []


def write_listing(
    path: Path, session: pytest.Session, collected: Sequence[pytest.Item], selected: int
) -> None:
    """For `raytrain baselines --prune`."""
    path.write_text(json.dumps(stale_baselines(session, collected, selected)))


class _Sources:
    """They are read only once a baseline has no collected test."""

    def __init__(self, config: pytest.Config, collected: Sequence[pytest.Item]) -> None:
        settings = config.stash[SETTINGS]
        self._root, self._baselines = settings.root.resolve(), settings.baselines.resolve()
        self._asked = [(config.invocation_params.dir / arg).resolve() for arg in config.args]
        self._tests = {key_of(item): item for item in collected}
        self._functions = {test.partition("[")[0]: item for test, item in self._tests.items()}

    def lack(self, key: Key) -> bool:
        function = key.test.partition("[")[0]
        # A suite's cases depend on its scale, and the bundled one may be in the installed package.
        if key.test in self._tests or "scale" in key.setting:
            return False
        file, _, inside = function.partition("::")
        if not inside:
            return self._lack_named(function)
        if not any(map((self._root / file).resolve().is_relative_to, self._asked)):
            return False
        names = inside.split("::")
        others = self._roots - {self._root}
        if any(self._may_define(root / file, names) for root in others):
            return False
        if item := self._functions.get(function):
            return _has_fixed_parameters(item) and self._was_ours(file, names[-1])
        return not self._may_define(self._root / file, names) and self._was_ours(file, names[-1])

    def _lack_named(self, name: str) -> bool:
        """A test with a name= could be in any file."""
        files = [file for file in self._project.files if file.suffix == ".py"]
        if self._absent or any(definitions.may_name_a_test(file, name) for file in files):
            return False
        return self._root in self._asked and self._was_ours(".", name)

    def _may_define(self, file: Path, names: Sequence[str]) -> bool:
        if not file.exists():
            return any(map(file.is_relative_to, self._absent))
        return definitions.may_define(file, self._imports.closure([file.resolve()]).files, names)

    def _was_ours(self, file: str, name: str) -> bool:
        """A folder outside the project may serve others, so there git must remember the test."""
        if self._baselines.is_relative_to(self._root):
            return True
        search = ["log", "-1", "--format=%H", f"-S{name}", "--", file]
        return self._project.in_git and bool(git(self._root, *search).strip())

    @cached_property
    def _project(self) -> Project:
        return Project(self._root)

    @cached_property
    def _imports(self) -> ImportGraph:
        return ImportGraph(self._project)

    @cached_property
    def _roots(self) -> set[Path]:
        """Of each project in the repository."""
        files = self._project.files | self._project.untracked_data
        return {file.parent for file in files if file.name in _CONFIGURATIONS}

    @cached_property
    def _absent(self) -> Collection[Path]:
        """What a sparse checkout leaves out, and the submodules that are not checked out."""
        top = self._project.top
        listing = git(top, "ls-files", "-t", "--stage", "-z") if self._project.in_git else ""
        entries = (entry.partition("\t") for entry in listing.split("\0"))
        return [
            top / name
            for fields, _, name in entries
            if fields.startswith("S ")
            or (SUBMODULE in fields.split() and not (top / name / ".git").exists())
        ]


def _has_fixed_parameters(item: pytest.Item) -> bool:
    """Whether its file spells all its cases out, so that every run collects the same."""
    if not isinstance(item, pytest.Function) or hasattr(item.module, "pytest_generate_tests"):
        return False
    hooks = item.config.hook.pytest_generate_tests.get_hookimpls()
    if not all(is_library(hook.function.__code__.co_filename) for hook in hooks):
        return False
    parameters = set(parameters_of(item))
    return definitions.spelt_out_parameters(item.path, item.originalname) == parameters != set()
