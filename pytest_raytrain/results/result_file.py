"""Reading a file that --raytrain-json wrote."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.result import FORMAT, Result
from pytest_raytrain.results.baseline_file import json_number

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class ResultFile:
    results: list[Result]
    complete: bool


def read(path: Path) -> ResultFile:
    found = content(path)
    results = [validated(Result, one, path) for one in found["results"]]
    return ResultFile(results, found.get("complete") is True)


def content(path: Path) -> dict[str, Any]:
    """Its `results` are a list of objects, whose fields have yet to be checked."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from None
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise _refusal(path, "it is an archive, as a downloaded artifact is. Unpack it first")
    try:
        found = json.loads(data, parse_float=json_number)
    except (ValueError, RecursionError) as error:
        cause = f"it is truncated or not JSON ({error})" if data.strip() else "it is empty"
        raise _refusal(path, cause) from None
    if not isinstance(found, dict) or type(found.get("format")) is not int:
        raise _refusal(path, "it was not written by --raytrain-json")
    if "measurement" in found:
        raise _refusal(path, "it is a baseline, and was not written by --raytrain-json")
    if found["format"] > FORMAT:
        raise _refusal(path, f"it has format {found['format']}. Upgrade pytest-raytrain")
    results = found.get("results")
    if not isinstance(results, list) or not all(isinstance(one, dict) for one in results):
        raise _refusal(path, "it has no list of results")
    return found


def validated(model: type[M], part: object, path: Path) -> M:
    try:
        return model.model_validate_json(json.dumps(part))
    except ValidationError as error:
        first = error.errors()[0]
        raise _refusal(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _refusal(path: Path, cause: str) -> RaytrainError:
    return RaytrainError(f"The result file {path} cannot be used: {cause}.")
