"""From a pytest command line to the sides that run it, each in its own tree."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.protocol import Launch
from pytest_raytrain.compare.session import Session
from pytest_raytrain.compare.side_process import SideProcess
from pytest_raytrain.compare.trees.checkout import Code, Copy, write_copy
from pytest_raytrain.compare.trees.imports import other_checkouts, python_path
from pytest_raytrain.compare.trees.preparing import prepare
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.compare.trees.todays_files import TodaysFiles
from pytest_raytrain.inputs.project import is_own
from pytest_raytrain.model.result import Against
from pytest_raytrain.process.confinement import landlock_version
from pytest_raytrain.process.service import folder_keeper
from pytest_raytrain.report import comparing
from pytest_raytrain.text import short_commit

# A side judges nothing.
_OF_THE_JUDGE = {"--raytrain-replay", "--raytrain-accept", "--raytrain-profile"}


@dataclass(frozen=True)
class Invocation:
    top: Path
    """Of the repository, or outside git of the project."""
    repository: Repository | None
    directory: Path
    arguments: Sequence[str]
    env: Mapping[str, str]
    """As it was before any of the project's code ran."""
    paths: Sequence[str] | None = None
    """Where pytest looked for tests. A side finds these and the next two by itself if need be."""
    rootdir: Path | None = None
    root: Path | None = None
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    """Those that both sides must share, whatever their ini files say."""
    timeout_s: float = 600
    writable: Sequence[Path] = ()
    """Where the user has said that tests may write."""
    prepare: str | None = None
    """The command that builds, in a copy, what git cannot give it."""


@contextlib.contextmanager
def workspace(invocation: Invocation) -> Iterator[Path]:
    """Yields a folder for copies and sides, which is removed even if we are killed."""
    keeper = folder_keeper("the other side's files", invocation.env)
    try:
        yield keeper.folder.resolve()
    finally:
        keeper.stop()


def copy_of(invocation: Invocation, code: Code, folder: Path) -> Copy:
    assert invocation.repository
    tree = Path(tempfile.mkdtemp(dir=folder)) / invocation.top.name
    # Without Landlock, nothing would keep a build from writing through a link into today's.
    may_link = not invocation.prepare or bool(landlock_version())
    return write_copy(invocation.repository, code, tree, may_link=may_link)


def prepare_copy(
    invocation: Invocation, copy: Copy, folder: Path, pace: Pace, packages: Sequence[Path] = ()
) -> None:
    if not invocation.prepare:
        return
    pace.audience.say(f"Running raytrain_prepare for commit {short_commit(copy.commit)}")
    env = _environment(invocation, copy.tree, copy.files, _checkouts(invocation), packages)
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    directory = _moved_path(invocation.root or invocation.top, invocation.top, copy.tree)
    directory.mkdir(parents=True, exist_ok=True)
    prepare(invocation.prepare, directory, env, folder, invocation.timeout_s)


def new_session(
    invocation: Invocation,
    folder: Path,
    name: str,
    pace: Pace,
    *,
    theirs: Copy | None = None,
    ours: Copy | None = None,
    python: Path | None = None,
    packages: Sequence[Path] = (),
    todays_files: TodaysFiles | None = None,
    profile: str = "never",
    unasked: bool = False,
) -> Session:
    """A side without a copy runs the working tree, and one without a Python runs ours.

    The other side imports from the folders in `packages` before it looks in its environment.
    """
    checkouts, here = _checkouts(invocation), Path(sys.executable)
    # Both sides are guarded, so that a connection costs them the same.
    other_side = _side(invocation, theirs, checkouts, folder, packages)(
        name=name,
        python=python or here,
        writable=invocation.writable,
        is_guarded=unasked,
        todays_files=todays_files,
    )
    our_side = _side(invocation, ours, checkouts, folder)(
        name=short_commit(ours.commit) if ours else "the working tree",
        python=here,
        writable=None,
        is_guarded=unasked,
    )
    advice = [comparing.REF_ADVICE] if theirs else []
    advice += [comparing.PYTHON_ADVICE] if python else []
    advice += [comparing.CONFINED_ADVICE] if unasked else []
    commit = theirs.commit if theirs else None
    against = Against(name=name, commit=commit, uncompared_dependencies=[])
    return Session(
        (other_side, our_side),
        against,
        pace,
        profile=profile,
        unasked=unasked,
        advice=" ".join(advice),
    )


def _checkouts(invocation: Invocation) -> list[Path]:
    repository = invocation.repository
    return [invocation.top, *(other_checkouts(repository) if repository else ())]


def _moved_path(path: Path, top: Path, tree: Path) -> Path:
    """Links are followed only as far as the tree, since the copy's own may lead elsewhere."""
    path = Path(os.path.normpath(path))
    for start in reversed((path, *path.parents)):
        if (inside := start.resolve() / path.relative_to(start)).is_relative_to(top):
            return tree / inside.relative_to(top) if is_own(inside, top) else inside
    return path.resolve()


def _environment(
    invocation: Invocation,
    tree: Path,
    files: Sequence[str],
    checkouts: Sequence[Path],
    packages: Sequence[Path],
) -> dict[str, str]:
    """A variable that is a path into the working tree leads into the copy, as an argument does."""
    env = dict(invocation.env)
    for name, value in invocation.env.items():
        if tree != invocation.top and value.startswith("/") and os.path.lexists(value):
            moved = _moved_path(Path(value), invocation.top, tree)
            if moved.is_relative_to(tree) and moved.exists():
                env[name] = str(moved) + ("/" if value.endswith("/") else "")
    inherited = os.pathsep.join([*map(str, packages), invocation.env.get("PYTHONPATH", "")])
    return env | {"PYTHONPATH": python_path(checkouts, tree, files, inherited)}


def _side(
    invocation: Invocation,
    copy: Copy | None,
    checkouts: Sequence[Path],
    folder: Path,
    packages: Sequence[Path] = (),
) -> Callable[..., SideProcess]:
    start, top, repository = invocation.directory.resolve(), invocation.top, invocation.repository
    tree = copy.tree if copy else top
    files = copy.files if copy else repository.files() if repository else []

    def there(path: Path | str) -> Path:
        return _moved_path(start / path, top, tree)

    def moved(argument: str) -> str:
        """A relative path into the tree follows the working directory, if that moves."""
        option = argument.partition("=")[0] + "=" if argument.startswith("--") else ""
        path, sign, test = argument.removeprefix(option).partition("::")
        follows = not path.startswith("/") and there(start) != start
        if tree == top or follows or not path or not os.path.lexists(start / path):
            return argument
        # A test's file moves even if the ref lacks it, or pytest would load our conftests.
        moves = argument in (invocation.paths or ()) or there(path).exists()
        return f"{option}{there(path)}{sign}{test}" if moves else argument

    given = invocation.arguments
    arguments = [
        moved(argument)
        for earlier, argument in zip(["", *given], given, strict=False)
        if _OF_THE_JUDGE.isdisjoint((earlier, argument.partition("=")[0]))
    ]
    if invocation.rootdir and there(invocation.rootdir).is_dir():
        arguments.insert(0, f"--rootdir={there(invocation.rootdir)}")
    paths = dict.fromkeys(argument.partition("::")[0] for argument in invocation.paths or ())
    # What is no path here is a module's name, for --pyargs.
    found = [
        str(there(path)) if (start / path).exists() else path
        for path in paths
        if not (start / path).exists() or there(path).exists()
    ]
    there(start).mkdir(parents=True, exist_ok=True)
    return partial(
        SideProcess,
        env=_environment(invocation, tree, files, checkouts, packages),
        directory=there(start),
        arguments=arguments,
        launch=Launch(
            tests=[],
            paths=None if invocation.paths is None else found,
            settings=dict(invocation.settings),
            root=str(there(invocation.root)) if invocation.root else None,
            tree=str(tree),
            checkouts=list(map(str, checkouts)),
            folder=str(folder),
            watch_writes=False,
        ),
        timeout_s=invocation.timeout_s,
    )
