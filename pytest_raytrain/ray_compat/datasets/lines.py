"""Knows the user's line that added each step to a dataset. Ray keeps no record of that."""

import contextlib
import sys
import traceback
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.process.user_code import is_library
from pytest_raytrain.ray_compat.feature import Feature
from pytest_raytrain.text import digest, printable

_LOGICAL = "ray.data._internal.logical.operators"
LINES = Feature(
    "the line that added each step",
    made="ray.data:Dataset.__init__",
    read=f"{_LOGICAL}.read_operator:Read",
    users_map=f"{_LOGICAL}.map_operator:AbstractUDFMap",
)

_names_of_objects: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_lines: dict[str, dict[str, str]] = {}
"""Each name of a step has the `file:line` of every such step, by its `_key`."""


@contextlib.contextmanager
def noting_lines() -> Iterator[None]:
    """Notes the lines of the datasets that are made in the block, and forgets them at its end."""
    try:
        with once_imported("ray.data", lambda: LINES.around("made", _note_line)):
            yield
    finally:
        _lines.clear()


@LINES.or_else(None)
def line_of(logical: Any) -> str | None:
    return _lines.get(logical.name, {}).get(_key(logical)) or only_line_of(logical.name)


def only_line_of(name: str) -> str | None:
    """Returns the line of the steps of that name, if they all have the same."""
    lines = set(_lines.get(name, {}).values())
    return lines.pop() if len(lines) == 1 else None


def users_line() -> tuple[str, int] | None:
    """Returns the innermost file and line of the user's code that this thread is in."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not is_library(frame.f_code.co_filename):
            return printable(frame.f_code.co_filename), line
    return None


def identity(logical: Any) -> object:
    """Returns what tells a step from another of its name, since Ray copies steps for each run."""
    if type(logical).__name__ == "ListFiles":
        return digest(list(map(str, logical.paths)))
    if isinstance(logical, LINES.read):
        return _name_of(logical.datasource)
    if isinstance(logical, LINES.users_map):
        return str(logical.predicate_expr) if logical.fn is None else _name_of(logical.fn)
    if not logical.input_dependencies:
        return [str(bundle.block_refs[:1]) for bundle in logical.input_data[:1]]
    return None


def _note_line(plain: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
    plain(dataset, *args, **kwargs)
    if place := users_line():
        logical = dataset._logical_plan.dag
        # Ray makes a further dataset of the same steps when it runs them.
        _lines.setdefault(logical.name, {}).setdefault(_key(logical), "{}:{}".format(*place))


def _key(logical: Any) -> str:
    """Leaves out the steps in between, which Ray may reorder or drop before it plans a run."""
    source = logical
    while source.input_dependencies:
        source = source.input_dependencies[0]
    return digest([identity(logical), identity(source)])


def _name_of(thing: object) -> str:
    """Returns a name for the object that, unlike its `id`, never passes to a later object."""
    with contextlib.suppress(TypeError):  # It allows no weak reference, or has no hash.
        return _names_of_objects.setdefault(thing, uuid.uuid4().hex)
    return uuid.uuid4().hex
