"""Finding the code that a baseline measured, or the commit that is to stand for it."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import FETCH_HISTORY, Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.counting import Entry
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.model.measurement import Run

_OBJECT_ID = re.compile(r"[0-9a-f]{40,}")
_SHALLOW = f"This is a shallow clone, which does not have the baseline's code. {FETCH_HISTORY}"


class BaselineCode(NamedTuple):
    code: Code
    is_exact: bool
    """Whether all that counts in it is known to be what the baseline measured."""


def baseline_code(project: Project, path: Path, run: Run) -> BaselineCode:
    """Finds the code of `run`, the latest of the baseline at `path`, at HEAD or an ancestor."""
    search = _Search(Repository.around(project.root), project, path, run)
    if not project.in_git:
        raise RaytrainError(f"Git ignores {project.root}.")
    measured = search.put_back(commit) if (commit := search.measured_commit()) else None
    if measured and search.has_the_digest(measured) is not False:
        return search.with_what_was_untracked(measured)
    try:
        holder = search.holder()
    except RaytrainError:
        # The ids and the digest cover all that counts, so any commit that fits them will do.
        latest = search.put_back(search.repository.commit_of("HEAD"))
        if latest and search.has_the_digest(latest):
            return BaselineCode(latest, is_exact=True)
        raise
    # Half of the recorded files may not work with the other half, so it gets all or none.
    held = search.put_back(holder)
    if held and search.has_the_digest(held):
        return BaselineCode(held, is_exact=True)
    return BaselineCode(held or Code(holder), is_exact=False)


@dataclass
class _Search:
    repository: Repository
    project: Project
    path: Path
    run: Run

    @property
    def _recorded(self) -> dict[str, str]:
        """Returns the ids of the files that the test reached, by their names from the top."""
        files, project = self.run.inputs.files if self.run.inputs else {}, self.project
        return {project.name_of(project.root / name): blob for name, blob in files.items()}

    def measured_commit(self) -> str | None:
        commit = self.run.commit
        # A baseline could name any ref, and HEAD would compare the tree with itself.
        if not (commit and _OBJECT_ID.fullmatch(commit)):
            return None
        are_edits_known = self.run.dirty is False or self.run.edits is not None
        return commit if are_edits_known and self.repository.is_ancestor(commit) else None

    def holder(self) -> str:
        """Returns the first commit that held the baseline's measurement."""
        repository = self.repository
        try:
            commit = _first_to_hold(repository, self.path)
        except RaytrainError:
            if self.run.dirty is False and repository.is_shallow():
                raise RaytrainError(_SHALLOW) from None
            raise
        # The oldest commit of a shallow clone seems to have brought every file.
        if repository.is_shallow() and not repository.has_parent(commit):
            raise RaytrainError(_SHALLOW)
        return commit

    def put_back(self, commit: str) -> Code | None:
        """Returns that commit with the recorded files and edits, or None if one of them is lost."""
        committed, today = self.repository.entries_in(commit), self.project.entries
        recorded, edits = self._recorded, dict[str, Entry | None]()
        for name, blob in ((self.run.edits or {}) | recorded).items():
            if os.path.isabs(name) or {"..", ".git"} & set(Path(name).parts):  # noqa: PTH117
                raise RaytrainError(
                    f"The baseline names {name}, which is no file of this repository."
                )
            known = committed.get(name) or today.get(name)
            if blob == (committed[name].blob if name in committed else ""):
                continue
            if not blob:
                edits[name] = None
            elif self._can_be_had(name, blob):
                edits[name] = Entry(blob, is_link=bool(known and known.is_link))
            # A file that neither tree has was a scratch file, or is one that git ignores.
            elif known and (name in recorded or self.run.inputs is None):
                return None
        return Code(commit, edits)

    def has_the_digest(self, code: Code) -> bool | None:
        """Returns None for a baseline that has no digest."""
        if not (self.run.inputs and self.run.inputs.other_files):
            return None
        digest = self.project.rules.digest_of(code.entries(self.repository), self._recorded)
        return digest == self.run.inputs.other_files

    def with_what_was_untracked(self, code: Code) -> BaselineCode:
        """Adds the files that came into git with the baseline, if the save may have used them.

        They were untracked then, and a save records no untracked file but Python.
        """
        entries, always_counts = code.entries(self.repository), self.project.rules.always_counts
        added = {}
        if self.run.inputs.used_untracked if self.run.inputs else self.run.dirty:
            with contextlib.suppress(RaytrainError):
                added = {
                    name: entry
                    for name, entry in self.repository.entries_in(self.holder()).items()
                    if name not in entries and always_counts(name, entry)
                }
        return BaselineCode(Code(code.commit, added | dict(code.edits)), is_exact=not added)

    def _can_be_had(self, name: str, blob: str) -> bool:
        if self.project.entries.get(name) == Entry(blob):
            return True
        return bool(_OBJECT_ID.fullmatch(blob)) and self.repository.has_blob(name, blob)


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
    """Parses the file, so that it does not matter what a formatter has done to it."""
    return json.loads(text)["measurement"]
