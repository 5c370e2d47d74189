"""Wraps a step's functions, so that they count its work inside Ray Data's tasks.

The wrappers are pickled by value and use no name of this module, since a worker need not have this
package. Those of one step are pickled together, and so still share their `shared` in the worker.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

TENSORS = "tensors"
Wrapper = Callable[..., Iterator[Any]]


def _row_counter() -> Callable[[Any], int]:
    """Returns a function for the rows of a batch or a block, which is pickled by value."""
    return lambda rows: len(next(iter(rows.values()), ()) if isinstance(rows, Mapping) else rows)


def counting_rows(
    apply: Any,
    make_blocks: Any,
    shared: dict[Any, Any],
    *,
    prefix: str,
    most_tasks: float,
    takes: str | None,
    put_name: str,
    accessor_name: str,
) -> tuple[Wrapper, Wrapper]:
    """Returns stand-ins for a transform's function, and for what makes blocks of its results.

    `takes` is "Row", "Batch" or "Block", or None for a read. Ray draws on the second stand-in,
    which draws on the first, and an actor may do so in several threads at once.
    """

    tensors_key, rows_in = TENSORS, _row_counter()

    def counted(items: Iterable[Any], task: dict[str, Any], total: str) -> Iterator[Any]:
        for item in items:
            task[total] += 1 if takes == "Row" else rows_in(item)
            yield item

    def taking(items: Any, context: Any, *more: Any) -> Any:
        import contextlib
        import threading

        index = getattr(context, "task_idx", 0)
        if index >= most_tasks:
            shared.pop("counter", None)
            return apply(items, context, *more)
        task = shared[threading.get_ident()] = {"index": index, "taken": 0, "made": 0}
        if index == 0 and shared.get("calls_a_function"):
            with contextlib.suppress(ImportError):
                from pytest_raytrain.process.tensors.steps import StepCounter

                shared["counter"] = StepCounter()
        # An actor's further tasks go on with its counter, since its first call may be its only one.
        if "counter" in shared:
            task["counter"] = shared["counter"]
        if not takes:
            return apply(items, context, *more)
        return counted(apply(counted(items, task, "taken"), context, *more), task, "made")

    def giving(results: Any) -> Iterator[Any]:
        import contextlib
        import pickle
        import pkgutil
        import threading

        import ray

        rows = size = posts = 0
        task, accessor = None, pkgutil.resolve_name(accessor_name)

        def post(task: dict[str, Any]) -> None:
            nonlocal posts
            posts += 1
            # A shuffle's tasks share one index, and a thread of an actor has no task's id.
            name = f"{task['index']}-{ray.get_runtime_context().get_task_id()}"
            is_the_last = int(task["index"] + 1 >= most_tasks)
            # Some of the rows that were made still wait for their block.
            taken = task["taken"] * rows // task["made"] if task["made"] else task["taken"]
            # With the figures in the key, one request gives the driver those of all tasks.
            key = f"{prefix}{name}/{is_the_last}/{taken}/{rows}/{size}"
            with contextlib.suppress(Exception):  # The user's task is not to fail for our figure.
                put = pkgutil.resolve_name(put_name)
                if "counter" in task and any(step.by_place for step in task["counter"].steps):
                    put(f"{prefix}{tensors_key}", pickle.dumps(task["counter"].steps))
                put(key, b"")

        blocks = 0
        for block in make_blocks(results):
            if task := task or shared.pop(threading.get_ident(), None):
                rows += accessor(block).num_rows()
                size += accessor(block).size_bytes()
                blocks += 1
                # A stream may end before this task does. Ever rarer posts cost it next to nothing.
                if blocks == 2**posts:
                    post(task)
            yield block
        if task := task or shared.pop(threading.get_ident(), None):
            post(task)

    return taking, giving


def counting_calls(function: Any, shared: dict[Any, Any], is_batch: bool) -> Any:
    """Returns a stand-in for the user's function or class, which counts torch's work in its calls.

    Ray calls a class in a thread of its own, so nothing around that call would see the work.
    """
    shared["calls_a_function"], rows_in = True, _row_counter()

    def call(plain: Any, item: Any, *args: Any, **kwargs: Any) -> Any:
        counter = shared.get("counter")
        if not (counter and counter.begin()):
            return plain(item, *args, **kwargs)
        rows, is_lazy = 1, False
        try:
            rows = rows_in(item) if is_batch else 1
            result = plain(item, *args, **kwargs)
            is_lazy = inspect.isgenerator(result)
        finally:
            counter.end(0 if is_lazy else rows)
        return counted_draws(result, counter, rows) if is_lazy else result

    def counted_draws(results: Iterator[Any], counter: Any, rows: int) -> Iterator[Any]:
        """The later stages run between two draws, so the step is counted in parts."""
        end = object()
        continues = False
        while True:
            has_begun = counter.begin(continues=continues)
            try:
                result = next(results, end)
            finally:
                if has_begun:
                    counter.end(rows)
            if result is end:
                return
            continues = has_begun
            yield result

    if not inspect.isclass(function):
        return lambda item, *args, **kwargs: call(function, item, *args, **kwargs)

    class Counted(function):  # type: ignore[misc]
        def __call__(self, item: Any, *args: Any, **kwargs: Any) -> Any:
            return call(super().__call__, item, *args, **kwargs)

    Counted.__name__, Counted.__qualname__ = function.__name__, function.__qualname__
    return Counted
