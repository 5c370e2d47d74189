"""Describes a test's parameters for reports. A text that the test's id hides may be a secret."""

import dataclasses
from enum import Enum
from pathlib import PurePath
from types import FunctionType

import pytest

from pytest_raytrain.text import printable

_PLAIN = str | int | float | Enum | PurePath | None


def parameter_texts(item: pytest.Item) -> dict[str, str]:
    """Returns a text for each. A dataclass, such as a suite's case, gives its `repr`'s fields."""
    texts: dict[str, str] = {}
    for name, value in parameters_of(item).items():
        values = {name: value}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            shown = (field.name for field in dataclasses.fields(value) if field.repr)
            values = {field: getattr(value, field, None) for field in shown} or {name: object()}
        for key, part in values.items():
            text = _text(part) if is_suite_case(name, item) or is_shown(part, item) else None
            texts[key] = printable(text or _numbered(name, item))[:80]
    return texts


def parameter_values(item: pytest.Item) -> dict[str, object]:
    """Returns the values that are safe for pytest-benchmark's files, and labels for the rest."""
    return {
        name: value
        if is_suite_case(name, item) or (_text(value) and is_shown(value, item))
        else _numbered(name, item)
        for name, value in parameters_of(item).items()
    }


def is_suite_case(name: str, item: pytest.Item) -> bool:
    """A suite's case comes from a table and from --raytrain-set, so it is always safe to show."""
    return name == "case" and item.get_closest_marker("raytrain_suite") is not None


def is_shown(value: object, item: pytest.Item) -> bool:
    """Returns whether the test's id holds each text in this value."""
    if isinstance(value, tuple | list):
        return all(is_shown(part, item) for part in value)
    if isinstance(value, Enum) or not isinstance(value, str | PurePath):
        return True
    return str(value) in item.name or str(value).encode("unicode_escape").decode() in item.name


def parameters_of(item: pytest.Item) -> dict[str, object]:
    callspec = getattr(item, "callspec", None)
    return callspec.params if callspec else {}


def _numbered(name: str, item: pytest.Item) -> str:
    return f"{name}{item.callspec.indices.get(name, '')}"  # type: ignore[attr-defined]


def _text(value: object) -> str | None:
    """Returns None for an object of the user's, as printing it may be slow or start a dataset."""
    if isinstance(value, tuple | list) and all(isinstance(part, _PLAIN) for part in value):
        return repr(value)
    if isinstance(value, FunctionType | type):
        return value.__name__
    return (str(value) or "''") if isinstance(value, _PLAIN) else None
