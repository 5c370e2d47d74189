"""The user's pytest command, and how it reads when it is run in a copy of the project."""

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from pytest_raytrain.compare.pace import Audience
from pytest_raytrain.compare.trees.checkout import Code, Copy, write_copy
from pytest_raytrain.compare.trees.imports import other_checkouts, python_path
from pytest_raytrain.compare.trees.preparing import prepare
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.process.service import folder_keeper
from pytest_raytrain.process.user_code import is_own
from pytest_raytrain.sandbox.confinement import landlock_version
from pytest_raytrain.text import short_commit

# A side judges nothing, so it does not get these options.
_JUDGING_OPTIONS = {"--raytrain-replay", "--raytrain-accept", "--raytrain-profile"}


@dataclass(frozen=True, kw_only=True)
class Invocation:
    top: Path
    """This is the top folder of the repository, or outside git that of the project."""
    repository: Repository | None
    directory: Path
    arguments: Sequence[str]
    env: Mapping[str, str]
    """These are the variables as they were before any of the project's code ran."""
    paths: Sequence[str] | None = None
    """pytest looked for tests here. A side finds these and the next two by itself if need be."""
    rootdir: Path | None = None
    root: Path | None = None
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    """Both sides get these settings, whatever their ini files say."""
    timeout_s: float = 600
    writable: Sequence[Path] = ()
    """The user has allowed the tests to write in these places."""
    prepare: str | None = None
    """This command builds, in a copy, what git cannot give it."""

    @property
    def is_attached(self) -> bool:
        return bool(self.settings.get("address"))

    @cached_property
    def checkouts(self) -> list[Path]:
        """Returns the working tree, and then the other checkouts that this Python imports from."""
        return [self.top, *(other_checkouts(self.repository) if self.repository else ())]

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Path]:
        """Yields a folder for copies and sides, which is removed even if we are killed."""
        keeper = folder_keeper("the other side's files", self.env)
        try:
            yield keeper.folder.resolve()
        finally:
            keeper.stop()

    def copy_of(self, code: Code, folder: Path) -> Copy:
        assert self.repository
        tree = Path(tempfile.mkdtemp(dir=folder)) / self.top.name
        # Without Landlock, nothing would keep a build from writing through a link into today's.
        may_link = not self.prepare or bool(landlock_version())
        return write_copy(self.repository, code, tree, may_link=may_link)

    def prepare_copy(
        self, copy: Copy, folder: Path, audience: Audience, packages: Sequence[Path] = ()
    ) -> None:
        if not self.prepare:
            return
        audience.say(f"Running raytrain_prepare for commit {short_commit(copy.commit)}")
        env = self.environment_in(copy, Path(sys.executable), packages)
        directory = self.path_in(copy.tree, self.root or self.top)
        directory.mkdir(parents=True, exist_ok=True)
        prepare(self.prepare, directory, env, folder, self.timeout_s)

    def path_in(self, tree: Path, path: Path | str) -> Path:
        """Returns the place in `tree` that stands for a path of the working tree.

        Links are followed only as far as the working tree, since a copy's own may lead elsewhere.
        """
        path = Path(os.path.normpath(self.directory.resolve() / path))
        for start in reversed((path, *path.parents)):
            inside = start.resolve() / path.relative_to(start)
            if inside.is_relative_to(self.top):
                return tree / inside.relative_to(self.top) if is_own(inside, self.top) else inside
        return path.resolve()

    def environment_in(
        self, copy: Copy | None, python: Path, packages: Sequence[Path]
    ) -> dict[str, str]:
        """Returns the variables for a copy, or for the working tree if that is None."""
        env, tree = dict(self.env), copy.tree if copy else self.top
        for name, value in self.env.items():
            if copy and value.startswith("/") and os.path.lexists(value):
                moved = self.path_in(tree, value)
                if moved.is_relative_to(tree) and moved.exists():
                    env[name] = f"{moved}/" if value.endswith("/") else str(moved)
        files = copy.files if copy else []
        if self.repository and not copy:
            files = self.repository.files()
        inherited = os.pathsep.join([*map(str, packages), self.env.get("PYTHONPATH", "")])
        env["PYTHONPATH"] = python_path(self.checkouts, tree, files, inherited)
        env["PATH"] = os.pathsep.join([str(python.parent), env.get("PATH", os.defpath)])
        return env

    def arguments_in(self, tree: Path) -> list[str]:
        arguments = [
            self._argument_in(tree, argument)
            for previous, argument in itertools.pairwise(["", *self.arguments])
            if _JUDGING_OPTIONS.isdisjoint((previous, argument.partition("=")[0]))
        ]
        if self.rootdir and (rootdir := self.path_in(tree, self.rootdir)).is_dir():
            arguments.insert(0, f"--rootdir={rootdir}")
        return arguments

    def test_paths_in(self, tree: Path) -> list[str] | None:
        """Returns where a side is to collect tests, without the paths that its tree lacks."""
        if self.paths is None:
            return None
        paths = []
        for path in dict.fromkeys(argument.partition("::")[0] for argument in self.paths):
            if not (self.directory / path).exists():  # It is a module's name, for --pyargs.
                paths.append(path)
            elif (moved := self.path_in(tree, path)).exists():
                paths.append(str(moved))
        return paths

    def _argument_in(self, tree: Path, argument: str) -> str:
        option = argument.partition("=")[0] + "=" if argument.startswith("--") else ""
        path, separator, test = argument.removeprefix(option).partition("::")
        if tree == self.top or not path or not os.path.lexists(self.directory / path):
            return argument
        # A relative path follows the working directory, if that moves into the copy.
        if not path.startswith("/") and self.path_in(tree, ".") != self.directory.resolve():
            return argument
        moved = self.path_in(tree, path)
        # A test's file moves even if the copy lacks it, or pytest would load today's conftests.
        if moved.exists() or argument in (self.paths or ()):
            return f"{option}{moved}{separator}{test}"
        return argument
