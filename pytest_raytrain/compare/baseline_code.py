"""Which commit holds the code that a baseline measured."""

import contextlib
import json
import os
import re
from pathlib import Path

from pytest_raytrain.compare.repository import FETCH_HISTORY, Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.model import Run

_SHALLOW = f"This is a shallow clone, which cannot tell the baseline's code. {FETCH_HISTORY}"


def baseline_code(repository: Repository, path: Path, run: Run) -> str:
    """Always HEAD or one of its ancestors. `run` is the latest in the file at `path`."""
    # A file could name any ref, and HEAD would compare the tree with itself.
    if run.dirty is False and re.fullmatch(r"[0-9a-f]{40,}", run.commit or ""):
        assert run.commit
        if repository.is_ancestor(run.commit):
            return run.commit
        if repository.is_shallow():
            raise RaytrainError(_SHALLOW)
    commit = _first_to_hold(repository, path)
    # The oldest commit of a shallow clone seems to have brought every file.
    if repository.is_shallow() and not repository.has_parent(commit):
        raise RaytrainError(_SHALLOW)
    return commit


def _first_to_hold(repository: Repository, path: Path) -> str:
    """A save before committing, a rebase and a squash all leave the file beside its code."""
    present = _measurement(path.read_bytes())
    for commit, name in repository.history(path.resolve()):
        with contextlib.suppress(RaytrainError, ValueError, LookupError, TypeError):
            if _measurement(os.fsencode(repository.text_of(commit, name))) == present:
                return commit
    raise RaytrainError(
        "The baseline names no clean commit of this branch, and no commit holds its present "
        "measurement. Commit it together with its code, or save it again from a clean tree."
    )


def _measurement(text: bytes) -> object:
    """Whatever a formatter has done to the file."""
    return json.loads(text)["measurement"]
