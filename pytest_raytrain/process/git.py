"""Running git, without a prompt and without running any program of the repository's."""

import os
import subprocess
from pathlib import Path

from pytest_raytrain.errors import RaytrainError

# Each of these would write into .git, or run a program of the user's, when an index is written.
_INERT = ("core.splitIndex=false", "core.fsmonitor=false", "core.hooksPath=/dev/null")
_NAMES_PER_CALL = 500
# A git hook that runs pytest has set these, and they would hold in a submodule too.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE")
SUBMODULE, LINK = "160000", "120000"
"""These are the modes that git gives to a submodule and to a symbolic link."""


class OwnershipError(RaytrainError):
    """Git refuses another user's repository, as in a container. The message has the remedy."""


def git(
    folder: Path, *arguments: str, env: dict[str, str] | None = None, timeout_s: float | None = None
) -> str:
    command = ["git", "-C", str(folder)]
    for setting in _INERT:
        command += ["-c", setting]
    inherited = {name: text for name, text in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            [*command, *arguments],
            env=inherited | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"} | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RaytrainError(f"git could not be run: {error}.") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        kind = OwnershipError if "safe.directory" in reason else RaytrainError
        raise kind(f"`git {arguments[0]}` failed in {folder}: {reason}")
    return os.fsdecode(done.stdout)


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Returns None where git fails, for the commands whose failure means "no"."""
    try:
        return git(folder, *arguments)
    except RaytrainError:
        return None


def ls_files(folder: Path, *options: str, timeout_s: float | None = None) -> list[str]:
    return git(folder, "ls-files", "-z", *options, timeout_s=timeout_s).split("\0")[:-1]


def blob_ids(top: Path, names: list[str]) -> list[str]:
    """Returns the ids that these files would have if they were committed. Nothing is written."""
    ids = []
    for start in range(0, len(names), _NAMES_PER_CALL):
        ids += git(top, "hash-object", "--", *names[start : start + _NAMES_PER_CALL]).split()
    return ids
