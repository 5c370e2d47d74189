"""The values of `throughput.check`: how they are stored, and when two are the same."""

import json
import math
import numbers
from collections.abc import Mapping

from pydantic import JsonValue

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.measurement import Check
from pytest_raytrain.text import printable

DEFAULT_RTOL = 1e-6
_MOST_CHARACTERS = 2500


def new_check(name: object, value: object, rtol: object) -> Check:
    if not isinstance(name, str) or not name:
        raise RaytrainError(f"throughput.check takes a name first, not {name!r:.60}.")
    if isinstance(rtol, bool) or not isinstance(rtol, int | float) or not 0 <= rtol < 1:
        raise RaytrainError(f"rtol is a fraction from 0 to under 1, such as 1e-6; not {rtol!r}.")
    stored = _as_json(value, name)
    if len(json.dumps(stored)) > _MOST_CHARACTERS:
        raise RaytrainError(
            f"The check {name} is too long to keep in a baseline. Give it a summary, such as a "
            "mean, up to a hundred numbers, or a digest."
        )
    return Check(value=stored, rtol=float(rtol))


def _as_json(value: object, name: str) -> JsonValue:
    # Arrays, tensors and their scalars turn themselves into Python's values.
    for method in ("tolist", "to_pylist", "as_py"):
        if hasattr(value, method):
            value = getattr(value, method)()
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, numbers.Real):
        # JSON has no NaN, and an output that has become one must still be compared.
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, str | bytes):
        return printable(value) if isinstance(value, str) else value.hex()
    if isinstance(value, list | tuple):
        return [_as_json(part, name) for part in value]
    if isinstance(value, Mapping):
        return {printable(str(key)): _as_json(part, name) for key, part in value.items()}
    raise RaytrainError(
        f"The check {name} is a number, a text, a digest or a short list or dict of those, "
        f"not a {type(value).__name__}."
    )


def agree(before: JsonValue, now: JsonValue, rtol: float) -> bool:
    """Compares number by number, so that a large one hides no change of a small one."""
    if isinstance(before, list) and isinstance(now, list):
        pairs = zip(before, now, strict=False)
        return len(before) == len(now) and all(agree(*pair, rtol) for pair in pairs)
    if isinstance(before, dict) and isinstance(now, dict):
        same_keys = before.keys() == now.keys()
        return same_keys and all(agree(before[key], now[key], rtol) for key in now)
    if isinstance(before, int) and isinstance(now, int) and rtol <= DEFAULT_RTOL:
        return before == now  # The default is for rounding, of which a count has none.
    if isinstance(before, int | float) and isinstance(now, int | float):
        # A hash may be a whole number, and one that is too large for a float.
        return before == now or abs(before - now) / max(abs(before), abs(now)) <= rtol
    return before == now
