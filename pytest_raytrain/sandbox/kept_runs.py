"""The folders in the user's cache that hold what the last runs of scripts wrote."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs

from pytest_raytrain.errors import RaytrainError

KEPT_RUNS = 5


@contextlib.contextmanager
def folder_of_a_run() -> Iterator[Path]:
    """Yields a new folder, which stays unless it is left empty. The oldest of the others go."""
    runs = platformdirs.user_cache_path("pytest-raytrain") / "runs"
    try:
        runs.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=runs)).resolve()
    except OSError as error:
        raise RaytrainError(
            f"Cannot keep the script's files in {runs}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write."
        ) from None
    try:
        with _lock_of(folder):
            yield folder
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()
        folder.with_suffix(".lock").unlink(missing_ok=True)
        for old in sorted(filter(Path.is_dir, runs.iterdir()))[:-KEPT_RUNS]:
            if old.resolve() != folder:
                _remove_unless_in_use(old)


def _remove_unless_in_use(folder: Path) -> None:
    with contextlib.suppress(filelock.Timeout), _lock_of(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.with_suffix(".lock").unlink(missing_ok=True)


def _lock_of(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder.with_suffix(".lock"), timeout=0)
