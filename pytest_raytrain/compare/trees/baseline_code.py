"""Finding the code that a baseline measured."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import FETCH_HISTORY, Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.measurement import Run
from pytest_raytrain.process.git import blob_ids

_OBJECT_ID = re.compile(r"[0-9a-f]{40,}")
_SHALLOW = f"This is a shallow clone, which does not have the baseline's code. {FETCH_HISTORY}"


def baseline_code(
    repository: Repository, path: Path, run: Run, root: Path, added: Collection[str] = ()
) -> tuple[Code, set[str]]:
    """Returns it with those of its inputs that git ignores, which can only be today's.

    Its commit is HEAD or an ancestor of that. `run` is the latest in the file at `path`. Its inputs
    are named relative to `root`, and so are those that today's test has `added`.
    """
    top, recorded = repository.top, run.inputs.files if run.inputs else {}
    commit, is_own = _commit(repository, path, run)
    committed = repository.blobs_in(commit)

    def from_top(name: str) -> str:
        return os.path.relpath(root / name, top)

    prefixes = tuple(f"{entry}/" for entry in repository.ignored())
    ignored = {name for name in recorded if f"{from_top(name)}/".startswith(prefixes)}
    needed = {from_top(name): blob for name, blob in recorded.items() if name not in ignored}
    today = {name for name in repository.files() if (top / name).is_file()}
    # An edit to a file that neither version of the code has was to a scratch file.
    edits = {name: blob for name, blob in (run.edits or {}).items() if name in today | {*committed}}
    # Untracked data is not listed among the edits, so the side gets whatever else the tree now has.
    untracked = today - committed.keys() if run.edits is not None else set()
    lent = {name for name in untracked if not name.endswith(".py")}
    absent = {from_top(name) for name in added} & ({*lent} if is_own else {*lent, *committed})
    wanted = edits | needed | dict.fromkeys(absent & committed.keys(), "")
    wanted = {name: blob for name, blob in wanted.items() if committed.get(name) != blob}
    found = _contents(repository, wanted, needed if run.inputs else wanted)
    return Code(commit, found, tuple(sorted(lent - absent))), ignored


def _commit(repository: Repository, path: Path, run: Run) -> tuple[str, bool]:
    """With whether that is the one which the run was measured on."""
    # A file could name any ref, and HEAD would compare the tree with itself.
    is_known = run.dirty is False or run.edits is not None
    is_named = bool(is_known and run.commit and _OBJECT_ID.fullmatch(run.commit))
    if is_named and run.commit and repository.is_ancestor(run.commit):
        return run.commit, True
    try:
        if is_named and repository.is_shallow():
            raise RaytrainError(_SHALLOW)
        commit = _first_to_hold(repository, path)
        # The oldest commit of a shallow clone seems to have brought every file.
        if repository.is_shallow() and not repository.has_parent(commit):
            raise RaytrainError(_SHALLOW)
    except RaytrainError:
        if run.inputs is None:
            raise
        # The recorded files are all that the test reads, so any commit can carry them.
        commit = repository.commit_of("HEAD")
    return commit, False


def _contents(
    repository: Repository, wanted: Mapping[str, str], needed: Collection[str]
) -> dict[str, bytes | None]:
    """From the working tree or the history. Those that are not `needed` may be lost."""
    top, found = repository.top, dict[str, bytes | None]()
    for name, blob in wanted.items():
        if {"..", ".git"} & set(Path(name).parts):
            raise RaytrainError(f"The baseline names {name}, which is no file of this repository.")
        if not blob:
            found[name] = None
        elif _is_ordinary(top / name) and blob_ids(top, [name]) == [blob]:
            found[name] = (top / name).read_bytes()
        elif _OBJECT_ID.fullmatch(blob) and (content := repository.content(name, blob)) is not None:
            found[name] = content
        elif name in needed and repository.is_shallow():
            raise RaytrainError(_SHALLOW)
        elif name in needed:
            raise RaytrainError(
                f"The baseline was saved with a version of {name} that no commit here holds, so "
                "its code is lost. Save it again, and commit it together with its code."
            )
    return found


def _is_ordinary(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _first_to_hold(repository: Repository, path: Path) -> str:
    """A save before committing, a rebase and a squash all leave the file beside its code."""
    present = _measurement(path.read_bytes())
    for commit, name in repository.history(path.resolve()):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if _measurement(repository.blob(f"{commit}:{name}") or b"") == present:
                return commit
    raise RaytrainError(
        "The baseline names no clean commit of this branch, and no commit holds its present "
        "measurement. Commit it together with its code, or save it again from a clean tree."
    )


def _measurement(text: bytes) -> object:
    """Whatever a formatter has done to the file."""
    return json.loads(text)["measurement"]
