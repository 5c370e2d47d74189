"""Writes and reads the text of one baseline file."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.measurement import CLOSED, Key, Measurement, Model

FORMAT = 2
MAX_BYTES = 10_000_000
_RESTORE = "Restore it from version control, or delete it and run with --raytrain-save."


class Baseline(Model):
    """Format 2 only adds optional fields to format 1, so one model reads both."""

    format: Literal[1, 2]
    key: Key
    measurement: Measurement


def dumps(key: Key, measurement: Measurement) -> str:
    """Returns indented JSON with one round or place a line, so that a diff is short."""
    baseline = Baseline(format=2, key=key, measurement=measurement)
    return _layout(baseline.model_dump(mode="json", exclude_none=True), "") + "\n"


def _layout(value: Any, indent: str, name: str = "") -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value and name != "warm_up":
        lines = [
            f"{json.dumps(key)}: "
            + (json.dumps(item) if name == "places" else _layout(item, inner, key))
            for key, item in value.items()
        ]
        return "{\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and name in ("runs", "rounds"):
        lines = [_layout(item, inner) if name == "runs" else json.dumps(item) for item in value]
        return "[\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)


def read(path: Path) -> Baseline | None:
    """Returns None only if there is no such file, so that a damaged one never passes as absent."""

    def refuse(cause: str, remedy: str = _RESTORE) -> RaytrainError:
        return RaytrainError(f"The baseline {path} cannot be used: {cause}. {remedy}")

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not path.is_symlink():
            return None
        raise refuse(error.strerror or str(error)) from None
    if len(data) > MAX_BYTES:
        raise refuse("it is over 10 MB")
    if re.search(rb"^(<{7}|={7}|>{7})", data, re.MULTILINE):
        raise refuse("it has merge conflict markers", "Keep one side of the conflict.")
    if data.startswith(b"version https://git-lfs"):
        raise refuse("it is a Git LFS pointer", "Run `git lfs pull`.")
    try:
        content = json.loads(data, object_pairs_hook=_without_repeats, parse_float=json_number)
    except (ValueError, RecursionError) as error:
        cause = f"it is truncated or not JSON ({error})" if data.strip() else "it is empty"
        raise refuse(cause) from None
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is not int:
        raise refuse("it has no format number")
    if version > FORMAT:
        raise refuse(
            f"it has format {version}, newer than this release's {FORMAT}",
            "Upgrade pytest-raytrain.",
        )
    try:
        return Baseline.model_validate(content, context=CLOSED if version == 1 else None)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        value = "" if first["type"] == "missing" else f" is {first['input']!r:.60}"
        raise refuse(f"{place}{value} ({first['msg']})") from None


def json_number(text: str) -> float:
    """Reads a whole number as an int, since some formatters write 100 as 100.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a repeated key, as from a merge that kept both sides. JSON would take the last."""
    content: dict[str, Any] = {}
    for name, value in pairs:
        if name in content:
            raise ValueError(f"the key {name!r} appears twice")
        content[name] = value
    return content
