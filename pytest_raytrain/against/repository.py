"""The user's git repository, which is only ever read."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.cluster.user_code import is_own
from pytest_raytrain.errors import RaytrainError

_DEPENDENCIES = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|Pipfile|[^/]*\.lock|pylock[^/]*\.toml"
    r"|[^/]*(requirements|constraints)[^/]*(/[^/]*)?\.(txt|in)|environment[^/]*\.ya?ml)$"
)
# Each of these would write into .git, or run a program of the user's, when an index is written.
_INERT = ("core.splitIndex=false", "core.fsmonitor=false", "core.hooksPath=/dev/null")
_SUBMODULE = "160000"


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        return cls(Path(cls(folder)._git("rev-parse", "--show-toplevel").strip()).resolve())

    def commit_of(self, ref: str) -> str:
        try:
            return self._git(
                "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            ).strip()
        except RaytrainError:
            shallow = self._git("rev-parse", "--is-shallow-repository").strip() == "true"
        if shallow:
            raise RaytrainError(
                f"this is a shallow clone, which does not have {ref}. Fetch it: give "
                "actions/checkout `fetch-depth: 0`, or run `git fetch --unshallow origin "
                "'+refs/heads/*:refs/remotes/origin/*'`."
            )
        raise RaytrainError(
            f"{self.top} has no branch, tag or commit {ref}. Check the spelling, or `git fetch` it."
        )

    def export(self, commit: str, folder: Path) -> None:
        """As a checkout would write it, with the submodules that are checked out here."""
        folder.mkdir(parents=True, exist_ok=True)
        # `git archive` would leave out what is export-ignore, and a worktree is recorded in .git.
        index = folder.with_name(f".{folder.name}.raytrain-index")
        env = {"GIT_INDEX_FILE": str(index)}
        self._git("read-tree", commit, env=env)
        self._git("checkout-index", "--all", "--force", f"--prefix={folder}/", env=env)
        entries = self._git("ls-files", "--stage", "-z", env=env).split("\0")
        index.unlink()
        for entry in entries:
            fields, _, name = entry.partition("\t")
            if fields.startswith(_SUBMODULE) and (self.top / name / ".git").exists():
                Repository(self.top / name).export(fields.split()[1], folder / name)

    def files(self) -> list[str]:
        """Those that are tracked, or could be. An environment that is not ignored is left out."""
        names = self._git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return sorted(
            {name for name in names.split("\0") if name and is_own(self.top / name, self.top)}
        )

    def other_dependencies(self, export: Path) -> list[str]:
        """The files that list dependencies, and differ between an export and the working tree."""

        def text(path: Path) -> list[bytes]:
            return path.read_bytes().splitlines() if path.is_file() else []

        names = sorted(filter(_DEPENDENCIES.search, {*self.files(), *files_in(export)}))
        return [name for name in names if text(export / name) != text(self.top / name)]

    def _git(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        command = ["git", "-C", str(self.top), *(word for one in _INERT for word in ("-c", one))]
        # A git hook that runs pytest has set these, and they would hold in a submodule too.
        own = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE")}
        try:
            done = subprocess.run(
                [*command, *arguments],
                env=own | {"GIT_TERMINAL_PROMPT": "0"} | (env or {}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except OSError as error:
            raise RaytrainError(f"git could not be run: {error.strerror}.") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip()
            raise RaytrainError(f"`git {arguments[0]}` failed in {self.top}: {reason}")
        return os.fsdecode(done.stdout)


def files_in(folder: Path) -> list[str]:
    return [
        os.path.relpath(Path(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    ]
