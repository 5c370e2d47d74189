"""From this run's command line to the two sides of a comparison."""

import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_raytrain.cluster.user_code import is_own
from pytest_raytrain.compare.imports import python_path
from pytest_raytrain.compare.protocol import Request
from pytest_raytrain.compare.repository import Repository, files_in
from pytest_raytrain.compare.side_process import SidePair, SideProcess
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin.options import EMBEDDED, SETTINGS
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.process.service import folder_keeper
from pytest_raytrain.results.result import Against

_SHARED = ["cluster", "address", "scale", "overrides", "s3", "storage", "images", "machine"]
_SHARED += ["timeout_s", "kill_nodes"]
_OF_THE_JUDGE = {"--raytrain-replay", "--raytrain-accept", "--raytrain-profile"}
_REF_ADVICE = (
    "Its copy has only the files that git tracks: no build products, and no ignored data. If it "
    "needs other dependencies, install them apart and pass --raytrain-against-python."
)
_PYTHON_ADVICE = "That environment needs pytest-raytrain, and whatever else the tests use."


class SideSetup:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = config.stash[SETTINGS]
        # As it is now: a replay starts its sides in the midst of a test's fixtures.
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_XDIST_")}

    @functools.cached_property
    def _repository(self) -> Repository | None:
        try:
            return Repository.around(self._settings.root)
        except RaytrainError:
            return None

    @property
    def _top(self) -> Path:
        return self._repository.top if self._repository else self._settings.root.resolve()

    def prepare(self, name: str, commit: str | None, python: Path | None = None) -> SidePair:
        """The other side is that commit or the working tree, in that Python or ours."""
        stop_on_sigterm(self._config)
        keeper = folder_keeper("the other side's files", self._env)
        self._config.add_cleanup(keeper.stop)
        top = tree = self._top
        ours = theirs = self._repository.files() if self._repository else []
        folder, differing = keeper.folder, []
        if self._repository and commit:
            tree = folder.resolve() / "ref" / top.name
            self._repository.export(commit, tree)
            theirs = files_in(tree)
            differing = [] if python else self._repository.other_dependencies(tree)
        advice = " ".join([_REF_ADVICE] * bool(commit) + [_PYTHON_ADVICE] * bool(python))
        here = Path(sys.executable)
        return SidePair(
            self._side(name, python or here, tree, theirs, folder, advice),
            self._side("the working tree", here, top, ours, folder, "Try it without comparing."),
            Against(name=name, commit=commit, uncompared_dependencies=differing),
            remote_store=self._settings.s3 not in EMBEDDED,
            profile=self._settings.profile,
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
        given = _for_a_side(config.invocation_params.args)
        imports = python_path(self._top, tree, files, self._env.get("PYTHONPATH", ""))
        there(start).mkdir(parents=True, exist_ok=True)
        return SideProcess(
            name=name,
            python=python,
            env=self._env | {"PYTHONPATH": imports},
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
            timeout_s=self._settings.timeout_s,
        )


def _for_a_side(arguments: Sequence[str]) -> list[str]:
    """A side judges nothing, and may have a release of the plugin without those options."""
    return [
        argument
        for earlier, argument in zip(["", *arguments], arguments, strict=False)
        if _OF_THE_JUDGE.isdisjoint((earlier, argument.partition("=")[0]))
    ]
