"""One timed pass over batches."""

import math
import numbers
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.ray_private import tapped
from pytest_raytrain.measure.spent import OUTSIDE, RUNNING, STEP, WAITED, YIELDED, Spent


@dataclass(frozen=True)
class Pass:
    rows: int
    seconds: float
    batches: int | None = None
    samples: dict[str, float] = field(default_factory=dict)
    spent: Spent = field(default_factory=dict)


def clock() -> float:
    """The time once the GPU has caught up. Imports nothing: without torch there is no CUDA work."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def time_call(fn: Callable[[], object]) -> Pass:
    with tapped() as tap:
        start = clock()
        returned = fn()
        seconds = clock() - start
        spent = tap.mark()()
    if spent:
        running, step = spent.get(RUNNING, 0.0), spent.get(YIELDED, 0.0)
        spent |= {STEP: step, WAITED: running - step, OUTSIDE: seconds - max(running, step)}
    rows = _whole(returned, "The measured function must return the rows it processed")
    return Pass(rows, seconds, spent=spent)


def time_batches(
    make_batches: Callable[[], Iterable[Any]], step_s: float, count: Callable[[Any], int] | None
) -> Pass:
    rows, waits, stepping = 0, [], 0.0
    with tapped() as tap:
        start = asked = clock()
        for batch in make_batches():
            got = clock()
            waits.append(got - asked)
            rows += rows_in(batch, count)
            if step_s:
                time.sleep(step_s)
            asked = time.perf_counter()
            stepping += asked - got
        seconds = clock() - start
        spent = tap.mark()()
    # What a generator around Ray Data's iterator does with a batch is part of the step.
    step = min(seconds, max(stepping, spent.get(YIELDED, 0.0)))
    spent |= {STEP: step, WAITED: seconds - step}
    return Pass(rows, seconds, len(waits), wait_samples(waits), spent)


def wait_samples(waits: Sequence[float]) -> dict[str, float]:
    samples = {"first_batch_s": waits[0]} if waits else {}
    if later := sorted(waits[1:]):
        samples["p99_batch_wait_s"] = later[math.ceil(0.99 * len(later)) - 1]
    return samples


def rows_in(batch: object, count: Callable[[Any], int] | None) -> int:
    return _whole(count(batch), "count= must return a batch's rows") if count else size(batch)


def size(batch: object) -> int:
    """The rows in a batch, where there is only one way to read it."""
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


def _whole(value: object, demand: str) -> int:
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise RaytrainError(f"{demand}, as a whole number; it returned {value!r:.80}.")
    return int(value)
