"""Running `raytrain_prepare` in a copy, to build there what git cannot give it."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process import service
from pytest_raytrain.report import inputs as words
from pytest_raytrain.results.redaction import redacted, secret_variables
from pytest_raytrain.sandbox import confinement

_LOG_LINES = 8


def prepare(
    command: str, directory: Path, env: Mapping[str, str], folder: Path, timeout_s: float
) -> None:
    """Runs the command in `directory`, in a copy that lies in `folder`.

    It is confined to that folder even where the old code is trusted. A build that wrote through
    a link into the working tree, or installed itself, would replace today's.
    """
    scratch = Path(tempfile.mkdtemp(dir=folder))
    shell: Sequence[str] = ["/bin/sh", "-c", command]
    if confinement.landlock_version():
        shell = confinement.confined(shell, [folder, *confinement.usual_places()])
    with (scratch / "log").open("wb") as log:
        supervisor = subprocess.Popen(
            service.supervised(shell, [scratch]),
            cwd=directory,
            env={**env, "TMPDIR": str(scratch), "PWD": str(directory)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        status = supervisor.wait(timeout_s)
    except subprocess.TimeoutExpired:
        raise RaytrainError(words.prepare_is_overdue(timeout_s)) from None
    finally:
        supervisor.terminate()
        supervisor.wait()
    if status:
        said = redacted((scratch / "log").read_text(errors="replace"), secret_variables(os.environ))
        raise RaytrainError(words.prepare_failed(status, said.strip().splitlines()[-_LOG_LINES:]))
