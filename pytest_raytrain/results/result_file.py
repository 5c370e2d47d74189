"""Reading a file that --raytrain-json wrote."""

import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.result import FORMAT, Result, flattened, in_parts
from pytest_raytrain.results.baseline_file import json_number

_MOST_BYTES = 10**9
_ZIP_OR_GZIP = (b"PK\x03\x04", b"\x1f\x8b")
_PART_CHARACTERS = 2**18


@dataclass(frozen=True)
class ResultFile:
    """Its results are kept compressed, since as objects each would take over 100 kB."""

    path: Path
    packed: list[bytes]
    complete: bool

    def results(self) -> Iterator[Result]:
        return map(self.result, self.packed)

    def result(self, packed: bytes) -> Result:
        return validated(unpacked(packed), self.path)

    def with_results(self, results: Iterable[Result]) -> "ResultFile":
        return replace(self, packed=[_packed(flattened(result)) for result in results])


def _packed(fields: dict[str, Any]) -> bytes:
    return zlib.compress(json.dumps(fields).encode(), level=1)


def unpacked(packed: bytes) -> dict[str, Any]:
    """Returns a result's fields, which have yet to be validated."""
    fields: dict[str, Any] = json.loads(zlib.decompress(packed))
    return fields


def read(path: Path) -> ResultFile:
    def pack_a_result(fields: dict[str, Any]) -> object:
        return _packed(fields) if fields.keys() >= {"test", "nodeid", "outcome"} else fields

    text = _text(path)
    try:
        content = json.loads(text, parse_float=json_number, object_hook=pack_a_result)
    except (ValueError, RecursionError) as error:
        cause = f"it is truncated or not JSON ({error})" if text.strip() else "it is empty"
        raise _refusal(path, cause) from None
    if not isinstance(content, dict) or type(content.get("format")) is not int:
        raise _refusal(path, "it was not written by --raytrain-json")
    if "measurement" in content:
        raise _refusal(path, "it is a baseline, and was not written by --raytrain-json")
    if content["format"] > FORMAT:
        raise _refusal(path, f"it has format {content['format']}. Upgrade pytest-raytrain")
    results = content.get("results")
    if not isinstance(results, list) or not {dict, bytes}.issuperset(map(type, results)):
        raise _refusal(path, "it has no list of results")
    packed = [_packed(result) if isinstance(result, dict) else result for result in results]
    return ResultFile(path, packed, complete=content.get("complete") is True)


def _text(path: Path) -> str:
    """Returns the file's text without its indentation, which is over half of it."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise _refusal(path, "it is over 1 GB. Split its tests between several runs")
        with path.open("rb") as file:
            if (start := file.peek(4)).startswith(_ZIP_OR_GZIP):
                cause = "it is an archive, as a downloaded artifact is. Unpack it first"
                raise _refusal(path, cause)
            with io.TextIOWrapper(file, json.detect_encoding(start)) as text:
                parts = iter(partial(text.read, _PART_CHARACTERS), "")
                return "".join(re.sub(r"\n[ \t]+", "\n", part) for part in parts)
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from None
    except UnicodeError as error:
        raise _refusal(path, f"it is truncated or not JSON ({error})") from None


def validated(fields: dict[str, Any], path: Path) -> Result:
    try:
        return Result.model_validate_json(json.dumps(in_parts(fields)))
    except ValidationError as error:
        first = error.errors()[0]
        place = first["loc"]
        if len(place) > 1 and place[0] not in fields:  # The file does not name the parts.
            place = place[1:]
        raise _refusal(path, f"{'.'.join(map(str, place))}: {first['msg']}") from None


def _refusal(path: Path, cause: str) -> RaytrainError:
    return RaytrainError(f"The result file {path} cannot be used: {cause}.")
