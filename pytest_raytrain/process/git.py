"""Running git, without a prompt and without running any program of the repository's."""

import os
import subprocess
from pathlib import Path

from pytest_raytrain.errors import RaytrainError

# Each of these would write into .git, or run a program of the user's, when an index is written.
_INERT = ("core.splitIndex=false", "core.fsmonitor=false", "core.hooksPath=/dev/null")
_NAMES_A_CALL = 500
SUBMODULE, LINK = "160000", "120000"
"""The modes of their entries in a tree."""


class OwnershipError(RaytrainError):
    """git refuses a repository of another user's, as in a container. Its message has the remedy."""


def git(
    folder: Path, *arguments: str, env: dict[str, str] | None = None, timeout_s: float | None = None
) -> str:
    command = ["git", "-C", str(folder), *(word for one in _INERT for word in ("-c", one))]
    # A git hook that runs pytest has set these, and they would hold in a submodule too.
    own = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(
            [*command, *arguments],
            env=own | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"} | (env or {}),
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


def blob_ids(top: Path, names: list[str]) -> list[str]:
    """The ids that these files would have if they were committed. Nothing is written."""
    batches = (names[at : at + _NAMES_A_CALL] for at in range(0, len(names), _NAMES_A_CALL))
    return [blob for batch in batches for blob in git(top, "hash-object", "--", *batch).split()]
