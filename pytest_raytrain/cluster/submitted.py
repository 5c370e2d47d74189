"""Reads what `ray job submit` has arranged for this process, without importing Ray."""

import json
import os
from pathlib import Path
from typing import Any

_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_COPIES = ("runtime_resources", "working_dir_files")
# Without this, Ray refuses each field of a runtime_env that a submitted job has too.
ADDING_TO_THE_JOB = {"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}


def _config() -> dict[str, Any]:
    config: dict[str, Any] = json.loads(os.environ.get(_CONFIG) or "{}")
    return config


def runtime_env() -> dict[str, Any]:
    return dict(_config().get("runtime_env") or {})


def job_name() -> str | None:
    name: str | None = (_config().get("metadata") or {}).get("job_submission_id")
    return name


def temporary_copy(path: Path) -> Path | None:
    """Returns Ray's copy of the job's --working-dir, if the path lies in one."""
    copies = (folder for folder in path.resolve().parents if folder.parts[-3:-1] == _COPIES)
    return next(copies, None)


def log_folder(copy: Path) -> Path:
    """Returns the node's folder of logs, which `ray logs` and the dashboard serve."""
    return copy.parents[len(_COPIES)] / "logs"
