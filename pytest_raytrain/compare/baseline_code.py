"""Finding the code that a baseline measured."""

import contextlib
import json
import re
from pathlib import Path

from pytest_raytrain.compare.checkout import Code
from pytest_raytrain.compare.repository import FETCH_HISTORY, Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.measurement import Run
from pytest_raytrain.process.git import blob_ids

_OBJECT_ID = re.compile(r"[0-9a-f]{40,}")
_SHALLOW = f"This is a shallow clone, which cannot tell the baseline's code. {FETCH_HISTORY}"


def baseline_code(repository: Repository, path: Path, run: Run) -> Code:
    """Its commit is HEAD or an ancestor of that. `run` is the latest in the file at `path`."""
    # A file could name any ref, and HEAD would compare the tree with itself.
    is_known = run.dirty is False or run.edits is not None
    if is_known and run.commit and _OBJECT_ID.fullmatch(run.commit):
        if repository.is_ancestor(run.commit):
            return _with_edits(repository, run.commit, run) if run.dirty else Code(run.commit)
        if repository.is_shallow():
            raise RaytrainError(_SHALLOW)
    commit = _first_to_hold(repository, path)
    # The oldest commit of a shallow clone seems to have brought every file.
    if repository.is_shallow() and not repository.has_parent(commit):
        raise RaytrainError(_SHALLOW)
    return _with_edits(repository, commit, run) if run.edits else Code(commit)


def _with_edits(repository: Repository, commit: str, run: Run) -> Code:
    """What a dirty tree had beyond its commit, from the history or from the working tree."""
    top, tracked = repository.top, repository.names_in(commit)
    today = {name for name in repository.files() if (top / name).is_file()}
    # Untracked data is not listed, so the side gets whatever else the tree now has.
    lent = tuple(sorted(name for name in today - tracked if not name.endswith(".py")))
    found: dict[str, bytes | None] = {}
    for name, blob in (run.edits or {}).items():
        if name not in today | tracked:
            continue  # It was a scratch file, which neither version of the code has.
        if not blob:
            found[name] = None
        elif name in today and blob_ids(top, [name]) == [blob]:
            found[name] = (top / name).read_bytes()
        elif _OBJECT_ID.fullmatch(blob) and (content := repository.blob(blob)) is not None:
            found[name] = content
        else:
            raise RaytrainError(
                f"The baseline was saved with changes to {name} that were never committed as they "
                "were, so its code is lost. Save it again from a clean tree."
            )
    return Code(commit, found, lent)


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
