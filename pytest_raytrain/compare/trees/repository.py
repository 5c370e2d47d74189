"""The user's git repository, which is only ever read."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.counting import Entries, Entry
from pytest_raytrain.inputs.project import is_own
from pytest_raytrain.model.accepting import TRAILER, Acceptance
from pytest_raytrain.process.git import LINK, SUBMODULE, git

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
        try:
            return git(
                self.top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            ).strip()
        except RaytrainError:
            if self.is_shallow():
                why = f"this is a shallow clone, which does not have {ref}. {FETCH_HISTORY}"
            else:
                why = (
                    f"{self.top} has no branch, tag or commit {ref}. "
                    "Check the spelling, or `git fetch` it."
                )
            raise RaytrainError(why) from None

    def is_shallow(self) -> bool:
        return git(self.top, "rev-parse", "--is-shallow-repository").strip() == "true"

    def is_ancestor(self, commit: str) -> bool:
        """Of HEAD, or HEAD itself."""
        try:
            git(self.top, "merge-base", "--is-ancestor", commit, "HEAD")
        except RaytrainError:
            return False
        return True

    def line(self, first: str, last: str) -> list[str]:
        """The commits from one ref to the other, both included. A merged branch counts as one."""
        start, end = map(self.commit_of, (first, last))
        since = git(self.top, "rev-list", "--first-parent", "--reverse", f"{start}..{end}").split()
        if not since or git(self.top, "rev-list", "-1", f"{end}..{start}").strip():
            raise RaytrainError(f"{first} is not an earlier commit in the history of {last}.")
        return [start, *since]

    def has_parent(self, commit: str) -> bool:
        return bool(git(self.top, "rev-parse", f"{commit}^@").strip())

    def history(self, path: Path) -> list[tuple[str, str]]:
        """The commits up to HEAD that changed the file, the oldest first, with its name in each."""
        if not path.is_relative_to(self.top):
            return []
        # With -m, also a merge that changed it. The last two undo what a user may have configured.
        options = ["--follow", "-m", "--topo-order", "--root", "--no-show-signature"]
        options += ["--format=%H", "--name-only", "-z"]
        log = git(self.top, "log", *options, "--", str(path), env={"GIT_LITERAL_PATHSPECS": "1"})
        return re.findall(r"([0-9a-f]{40,})\0\n([^\0]+)\0", log)[::-1]

    def acceptances(self, since: str, until: str = "HEAD") -> Iterator[Acceptance]:
        """Yields those in the messages of the commits of `until` that `since` lacks.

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
        """By its id or as COMMIT:PATH. None where this repository does not have it."""
        try:
            return os.fsencode(git(self.top, "cat-file", "blob", "--end-of-options", name))
        except RaytrainError:
            return None

    def content(self, name: str, blob: str) -> bytes | None:
        """That version of the file as a checkout would write it, also from a submodule."""
        path = self.top / name
        folder = next(folder for folder in path.parents if folder.is_dir())
        try:
            relative = f"--path={path.relative_to(folder)}"
            return os.fsencode(git(folder, "cat-file", "--filters", relative, blob))
        except RaytrainError:
            return None

    def has_blob(self, name: str, blob: str) -> bool:
        """Whether it holds that version of the file, which may be a submodule's."""
        folder = next(folder for folder in (self.top / name).parents if folder.is_dir())
        try:
            return git(folder, "cat-file", "-t", "--end-of-options", blob).strip() == "blob"
        except RaytrainError:
            return False

    def entries_in(self, commit: str) -> Entries:
        """Returns its files, with those of the submodules that are checked out here."""
        return _entries_in(self.top, commit)

    def ignored(self) -> list[str]:
        """The files that git ignores, of which a whole folder is one entry."""
        options = ["--others", "--ignored", "--exclude-standard", "--directory"]
        names = git(self.top, "ls-files", "-z", *options).split("\0")
        return [name.removesuffix("/") for name in names if name]

    def untracked_data(self) -> list[str]:
        """The untracked files that are not Python, of which a folder without any is one entry."""

        def listed(*options: str) -> list[str]:
            names = git(self.top, "ls-files", "-z", "--others", "--exclude-standard", *options)
            return [name for name in names.split("\0")[:-1] if is_own(self.top / name, self.top)]

        modules = listed("--", "*.py")
        found = []
        for name in listed("--directory"):
            if not any(module.startswith(name) for module in modules):
                found.append(name)
            elif name.endswith("/"):
                found += listed("--", f":(literal){name}")
        return [name.removesuffix("/") for name in found if not name.endswith(".py")]

    def shares_history_with(self, other: "Repository") -> bool:
        for first, second in ((self, other), (other, self)):
            with contextlib.suppress(RaytrainError):
                return bool(first.commit_of(second.commit_of("HEAD")))
        return False

    def export(self, commit: str, folder: Path) -> None:
        """As a checkout here would write it: as sparse, and with the same submodules.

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
        """Whether the working tree does without LFS's files, so that the other side is to too."""
        names = git(self.top, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")[:-1]
        paths = [path for name in names if (path := self.top / name).is_file()]
        return bool(paths) and all(map(_is_lfs_pointer, paths))

    def files(self) -> list[str]:
        """Those that are tracked, or could be. An environment that is not ignored is left out."""
        names = git(self.top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return sorted(
            {name for name in names.split("\0") if name and is_own(self.top / name, self.top)}
        )


# The tests of a run mostly ask for the same few commits.
@functools.lru_cache(maxsize=8)
def _entries_in(top: Path, commit: str) -> Entries:
    found: dict[str, Entry] = {}
    for line in git(top, "ls-tree", "-r", "-z", commit).split("\0")[:-1]:
        fields, _, name = line.partition("\t")
        mode, _, blob = fields.split()
        if mode == SUBMODULE and (top / name / ".git").exists():
            try:
                inner = _entries_in(top / name, blob)
            except RaytrainError:
                missing = f"The submodule {name} lacks commit {blob}. Run `git fetch origin {blob}`"
                raise RaytrainError(f"{missing} there.") from None
            found |= {f"{name}/{file}": entry for file, entry in inner.items()}
        else:
            found[name] = Entry(blob, is_link=mode == LINK)
    return found


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return b"git-lfs" in file.readline(100)


def files_in(folder: Path) -> list[str]:
    return [
        os.path.relpath(Path(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    ]
