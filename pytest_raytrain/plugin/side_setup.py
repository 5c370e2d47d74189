"""From this run's command line to the two sides of a comparison."""

import os
import sys
from pathlib import Path

import pytest

from pytest_raytrain.cluster.user_code import is_own
from pytest_raytrain.compare.imports import python_path
from pytest_raytrain.compare.protocol import Request
from pytest_raytrain.compare.repository import Repository, files_in
from pytest_raytrain.compare.side_process import SideProcess
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.results.result import Against

_SHARED = ["cluster", "address", "scale", "overrides", "s3", "storage", "images", "machine"]
_SHARED += ["timeout_s", "kill_nodes"]
_REF_ADVICE = (
    "Its copy has only the files that git tracks: no build products, and no ignored data. If it "
    "needs other dependencies, install them apart and pass --raytrain-against-python."
)
_PYTHON_ADVICE = "That environment needs pytest-raytrain, and whatever else the tests use."


class SideSetup:
    def __init__(self, config: pytest.Config) -> None:
        """Refuses at once what can never work."""
        self._config = config
        self._settings = settings = config.stash[SETTINGS]
        self._python = settings.against_python
        if self._python and self._python.is_dir():
            self._python /= "bin/python"
        if self._python and not (self._python.is_file() and os.access(self._python, os.X_OK)):
            raise pytest.UsageError(
                f"--raytrain-against-python: there is no program {self._python}."
            )
        self._repository: Repository | None = None
        self._commit: str | None = None
        try:
            self._repository = Repository.around(settings.root)
            self._commit = settings.against and self._repository.commit_of(settings.against)
        except RaytrainError as error:
            if settings.against:
                raise pytest.UsageError(f"--raytrain-against={settings.against}: {error}") from None
        self._top = self._repository.top if self._repository else settings.root.resolve()
        self.name = " in ".join(str(part) for part in (settings.against, self._python) if part)

    def prepare(self, folder: Path) -> tuple[SideProcess, SideProcess, Against]:
        """The other side, ours, and what reports say of the other."""
        top = tree = self._top
        ours = theirs = self._repository.files() if self._repository else []
        differing = []
        if self._repository and self._commit:
            tree = folder.resolve() / "ref" / top.name
            self._repository.export(self._commit, tree)
            theirs = files_in(tree)
            differing = [] if self._python else self._repository.other_dependencies(tree)
        advice = " ".join(
            [_REF_ADVICE] * bool(self._commit) + [_PYTHON_ADVICE] * bool(self._python)
        )
        here = Path(sys.executable)
        return (
            self._side(self.name, self._python or here, tree, theirs, folder, advice),
            self._side("the working tree", here, top, ours, folder, "Try it without comparing."),
            Against(name=self.name, commit=self._commit, uncompared_dependencies=differing),
        )

    def _side(
        self, name: str, python: Path, tree: Path, files: list[str], folder: Path, advice: str
    ) -> SideProcess:
        config, start = self._config, self._config.invocation_params.dir.resolve()

        def there(path: Path) -> Path:
            path = (start / path).resolve()
            return tree / path.relative_to(self._top) if is_own(path, self._top) else path

        def moved(argument: str) -> str:
            """A path into the tree. A relative one follows the working directory if that moves."""
            option = argument.partition("=")[0] + "=" if argument.startswith("--") else ""
            path, sign, test = argument.removeprefix(option).partition("::")
            follows = not path.startswith("/") and there(start) != start
            if follows or not path or not os.path.lexists(start / path):
                return argument
            # A test's file moves even if the ref lacks it, or pytest would load our conftests.
            moves = argument in config.args or there(Path(path)).exists()
            return f"{option}{there(Path(path))}{sign}{test}" if moves else argument

        paths = [argument.partition("::")[0] for argument in config.args]
        arguments = [f"--rootdir={there(config.rootpath)}"] * there(config.rootpath).is_dir()
        if config.pluginmanager.has_plugin("cacheprovider"):
            arguments += ["-o", f"cache_dir={folder / 'cache'}"]
        if config.getoption("cov_source", None):
            arguments.append("--no-cov")
        given = list(config.invocation_params.args)
        there(start).mkdir(parents=True, exist_ok=True)
        return SideProcess(
            name=name,
            python=python,
            python_path=python_path(self._top, tree, files),
            directory=there(start),
            arguments=arguments + (given if tree == self._top else list(map(moved, given))),
            request=Request(
                tests=[],
                # What is no path here is a module's name, for --pyargs.
                paths=[
                    str(there(Path(path))) if (start / path).exists() else path
                    for path in dict.fromkeys(paths)
                    if not (start / path).exists() or there(Path(path)).exists()
                ],
                settings={field: getattr(self._settings, field) for field in _SHARED},
                root=str(there(self._settings.root)),
                tree=str(tree),
                folder=str(folder),
                forbidden=None if tree == self._top else str(self._top),
            ),
            advice=advice,
        )
