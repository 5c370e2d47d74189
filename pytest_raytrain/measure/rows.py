"""Counts the rows of a batch. This imports only the standard library."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

from pytest_raytrain.errors import RaytrainError


def rows_in(batch: object, count: Callable[[Any], int] | None) -> int:
    return whole(count(batch), "count= must return a batch's rows") if count else size(batch)


def size(batch: object) -> int:
    """Returns the rows in a batch, where there is only one way to read it."""
    sizes = _sizes(batch)
    if len(sizes) == 1:
        return sizes.pop()
    why = f"its parts have {sorted(sizes)} rows" if sizes else "it holds no array, table or column"
    raise RaytrainError(
        f"Cannot count the rows in a batch of type {type(batch).__name__}: {why}. "
        "Pass count=, a function from a batch to its rows."
    )


def _sizes(part: object, *, column: bool = False) -> set[int]:
    if isinstance(rows := getattr(part, "num_rows", None), int):
        return {rows}
    if (shape := getattr(part, "shape", None)) is not None:
        return set(map(int, shape[:1]))
    if isinstance(part, Mapping):
        return {rows for value in part.values() for rows in _sizes(value, column=True)}
    if isinstance(part, list) and column:
        return {len(part)}
    # A DataLoader yields [images, labels], so a list at the top is columns too, like a tuple.
    if isinstance(part, tuple | list):
        inner = {rows for value in part for rows in _sizes(value, column=True)}
        # But it may as well be a list of rows, if they all look alike.
        alike = len(part) > 1 and len(set(map(_form, part))) == 1
        if isinstance(part, list) and (alike or not inner):
            return inner | {len(part)}
        return inner
    return set()


def _form(part: object) -> str:
    shape = getattr(part, "shape", ())
    # Images of different sizes are alike too.
    return f"{type(part)} {getattr(part, 'dtype', '')} {len(shape) if len(shape) > 2 else shape}"


def whole(value: object, demand: str) -> int:
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise RaytrainError(f"{demand}, as a whole number; it returned {value!r:.80}.")
    return int(value)
