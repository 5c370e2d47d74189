"""The user's git repository, which is only ever read."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.counting import Entries, Entry
from pytest_raytrain.model.accepting import TRAILER, Acceptance
from pytest_raytrain.process.git import LINK, SUBMODULE, ask_git, git, ls_files
from pytest_raytrain.process.user_code import is_own

FETCH_HISTORY = (
    "Fetch its history: give actions/checkout `fetch-depth: 0`, or run `git fetch --unshallow "
    "origin '+refs/heads/*:refs/remotes/origin/*'`."
)


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel").strip()).resolve())
        except RaytrainError as error:
            if "not a git repository" in str(error):
                raise RaytrainError(f"{folder} is not in a git repository.") from None
            raise

    def commit_of(self, ref: str) -> str:
        if commit := self._find_commit(ref):
            return commit
        if self.is_shallow():
            raise RaytrainError(
                f"this is a shallow clone, which does not have {ref}. {FETCH_HISTORY}"
            )
        raise RaytrainError(
            f"{self.top} has no branch, tag or commit {ref}. Check the spelling, or `git fetch` it."
        )

    def _find_commit(self, ref: str) -> str | None:
        commit = ask_git(self.top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return commit.strip() if commit else None

    def is_shallow(self) -> bool:
        return git(self.top, "rev-parse", "--is-shallow-repository").strip() == "true"

    def is_ancestor(self, commit: str) -> bool:
        """Returns whether the commit is HEAD or one of its ancestors."""
        return ask_git(self.top, "merge-base", "--is-ancestor", commit, "HEAD") is not None

    def line(self, first: str, last: str) -> list[str]:
        """Returns the commits from one ref to the other, with both. A merged branch is one."""
        start, end = map(self.commit_of, (first, last))
        since = git(self.top, "rev-list", "--first-parent", "--reverse", f"{start}..{end}").split()
        if not since or git(self.top, "rev-list", "-1", f"{end}..{start}").strip():
            raise RaytrainError(f"{first} is not an earlier commit in the history of {last}.")
        return [start, *since]

    def has_parent(self, commit: str) -> bool:
        return bool(git(self.top, "rev-parse", f"{commit}^@").strip())

    def history(self, path: Path) -> list[tuple[str, str]]:
        """Returns each commit that changed the file and its name there, the oldest first."""
        if not path.is_relative_to(self.top):
            return []
        # -m includes merges. The last two options undo what a user may have configured.
        options = ["--follow", "-m", "--topo-order", "--root", "--no-show-signature"]
        options += ["--format=%H", "--name-only", "-z"]
        log = git(self.top, "log", *options, "--", str(path), env={"GIT_LITERAL_PATHSPECS": "1"})
        return re.findall(r"([0-9a-f]{40,})\0\n([^\0]+)\0", log)[::-1]

    def acceptances(self, since: str, until: str = "HEAD") -> Iterator[Acceptance]:
        """Yields the acceptances in the messages of the commits of `until` that `since` lacks.

        A trailer counts on any line of a message, since a squash leaves it in the middle.
        """
        options = ["--no-show-signature", "-z", "--format=%h %B"]
        line = re.compile(rf"^[ \t*-]*{TRAILER} ?:(.*)", re.IGNORECASE | re.MULTILINE)
        for entry in git(self.top, "log", *options, f"{since}..{until}").split("\0"):
            commit, _, message = entry.partition(" ")
            for text in line.findall(message):
                try:
                    yield Acceptance.from_trailer(text)
                except ValueError as error:
                    problem = f"commit {commit} has `{TRAILER}:{text}`; {error}."
                    raise RaytrainError(problem) from None

    def blob(self, name: str) -> bytes | None:
        """Returns a file by its id or as COMMIT:PATH, or None if this repository lacks it."""
        content = ask_git(self.top, "cat-file", "blob", "--end-of-options", name)
        return None if content is None else os.fsencode(content)

    def content(self, name: str, blob: str) -> bytes | None:
        """Returns that version of the file as a checkout would write it, or None."""
        folder = self._folder_above(name)
        relative = (self.top / name).relative_to(folder)
        content = ask_git(folder, "cat-file", "--filters", f"--path={relative}", blob)
        return None if content is None else os.fsencode(content)

    def has_blob(self, name: str, blob: str) -> bool:
        kind = ask_git(self._folder_above(name), "cat-file", "-t", "--end-of-options", blob)
        return kind == "blob\n"

    def _folder_above(self, name: str) -> Path:
        """Git must run there to find the objects of a file that is in a submodule."""
        return next(folder for folder in (self.top / name).parents if folder.is_dir())

    def entries_in(self, commit: str) -> Entries:
        """Returns its files, with those of the submodules that are checked out here."""
        return _entries_in(self.top, commit)

    def ignored(self) -> list[str]:
        """Returns the files that git ignores, of which a whole folder is one entry."""
        names = ls_files(self.top, "--others", "--ignored", "--exclude-standard", "--directory")
        return [name.removesuffix("/") for name in names]

    def untracked_data(self) -> list[str]:
        """Returns the untracked files that are not Python. A folder without Python is one entry."""
        modules = self._list_own("--", "*.py")
        names = []
        for name in self._list_own("--directory"):
            if not any(module.startswith(name) for module in modules):
                names.append(name)
            elif name.endswith("/"):
                names += self._list_own("--", f":(literal){name}")
        return [name.removesuffix("/") for name in names if not name.endswith(".py")]

    def files(self) -> list[str]:
        """Returns the files that are tracked, or could be."""
        return sorted(set(self._list_own("--cached")))

    def _list_own(self, *options: str) -> list[str]:
        """Lists untracked files, but none of an environment that git does not ignore."""
        names = ls_files(self.top, "--others", "--exclude-standard", *options)
        return [name for name in names if is_own(self.top / name, self.top)]

    def shares_history_with(self, other: "Repository") -> bool:
        for first, second in ((self, other), (other, self)):
            if (head := second._find_commit("HEAD")) and first._find_commit(head):
                return True
        return False

    def export(self, commit: str, folder: Path) -> None:
        """Writes the commit as a checkout here would: as sparse, and with the same submodules.

        A partial clone fetches the contents that it lacks for that, in one request.
        """
        folder.mkdir(parents=True, exist_ok=True)
        # `git archive` would leave out what is export-ignore, and a worktree is recorded in .git.
        index = folder.with_name(f".{folder.name}.raytrain-index")
        env = {"GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(folder)}
        if self._has_lfs_pointers():
            env["GIT_LFS_SKIP_SMUDGE"] = "1"
        git(self.top, "read-tree", "-u", "--reset", "--no-recurse-submodules", commit, env=env)
        entries = git(self.top, "ls-files", "--stage", "-z", env=env).split("\0")
        index.unlink()
        for entry in entries:
            fields, _, name = entry.partition("\t")
            if fields.startswith(SUBMODULE) and (self.top / name / ".git").exists():
                Repository(self.top / name).export(fields.split()[1], folder / name)

    def _has_lfs_pointers(self) -> bool:
        """Returns whether the working tree lacks LFS's files, so that the other side must too."""
        names = ls_files(self.top, ":(attr:filter=lfs)")
        paths = [path for name in names if (path := self.top / name).is_file()]
        return bool(paths) and all(map(_is_lfs_pointer, paths))


# The tests of a run mostly ask for the same few commits.
@functools.lru_cache(maxsize=8)
def _entries_in(top: Path, commit: str) -> Entries:
    entries: dict[str, Entry] = {}
    for line in git(top, "ls-tree", "-r", "-z", commit).split("\0")[:-1]:
        fields, _, name = line.partition("\t")
        mode, _, blob = fields.split()
        if mode == SUBMODULE and (top / name / ".git").exists():
            try:
                inner = _entries_in(top / name, blob)
            except RaytrainError:
                missing = f"The submodule {name} lacks commit {blob}. Run `git fetch origin {blob}`"
                raise RaytrainError(f"{missing} there.") from None
            entries |= {f"{name}/{file}": entry for file, entry in inner.items()}
        else:
            entries[name] = Entry(blob, is_link=mode == LINK)
    return entries


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return b"git-lfs" in file.readline(100)


def files_in(folder: Path) -> list[str]:
    return [
        os.path.relpath(Path(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    ]
