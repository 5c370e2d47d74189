"""The one observer of Ray Data. It tells its listeners of each dataset that this process runs.

Ray makes a `callback.Callback` for each execution, because a variable names that class.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_raytrain.process.environment import environment
from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.ray_compat.datasets.dataset_run import PLANS, DatasetRun
from pytest_raytrain.ray_compat.datasets.tallies import CountBlock
from pytest_raytrain.ray_compat.feature import Feature

_BASE = "ray.data._internal.execution.execution_callback:ExecutionCallback"
CALLBACKS = Feature(
    "watching Ray Data",
    variable="ray.data.context:EXECUTION_CALLBACKS_ENV_VAR",
    base=_BASE,
    starts=f"{_BASE}.before_execution_starts",
    steps=f"{_BASE}.on_execution_step",
    succeeds=f"{_BASE}.after_execution_succeeds",
    fails=f"{_BASE}.after_execution_fails",
)
_CALLBACK = f"{__package__}.callback.Callback"
# Of a dataset that goes on into the timed rounds, each step is counted in this many tasks.
FIRST_TASKS = 8


class Listener:
    """A listener hears of the datasets that are planned while it listens, until each has ended."""

    count_written: CountBlock | None = None

    def tasks_to_count(self) -> float:
        """Returns in how many of its tasks each step of the next dataset is to be counted."""
        return 0

    def plans(self, run: DatasetRun) -> None: ...

    def starts(self, run: DatasetRun) -> None: ...

    def steps(self, run: DatasetRun) -> None:
        """The executor's own thread calls this ten times a second or more."""

    def ends(self, run: DatasetRun) -> None: ...


_listeners: list[Listener] = []
_planning = threading.local()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Listeners that overlap must nest, as `with` blocks do."""
    _listeners.append(listener)
    try:
        if _listeners[1:]:
            yield
        else:
            with once_imported("ray.data", _named_to_ray):
                yield
    finally:
        _listeners.remove(listener)


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides our own datasets, which this thread plans meanwhile, from the listeners."""
    _planning.is_ours = True
    try:
        yield
    finally:
        _planning.is_ours = False


def begin_run() -> tuple[DatasetRun, list[Listener]]:
    """Notes that Ray is about to plan a dataset in this thread."""
    listeners = [] if getattr(_planning, "is_ours", False) else list(_listeners)
    counts = (listener.count_written for listener in reversed(listeners))
    run = DatasetRun(
        count_written=next(filter(None, counts), None),
        tasks_to_count=max((listener.tasks_to_count() for listener in listeners), default=0),
    )
    _planning.run = run if listeners else None
    for listener in listeners:
        listener.plans(run)
    return run, listeners


@contextmanager
def _named_to_ray() -> Iterator[None]:
    # Ray would fail the user's dataset if it could not load our class.
    if not CALLBACKS.available:
        yield
        return
    variable, theirs = CALLBACKS.variable, _of_others()
    with environment({variable: ",".join(filter(None, [theirs, _CALLBACK]))}):
        _hide_from_children()
        with PLANS.around("plan", _telling_the_run):
            yield


@contextmanager
def not_inherited() -> Iterator[None]:
    """Takes our callback out of `os.environ`, which Ray hands on when it starts a cluster."""
    if "ray.data" not in sys.modules or not CALLBACKS.available:
        yield
        return
    with environment({CALLBACKS.variable: _of_others() or None}):
        yield
    _hide_from_children()


def _of_others() -> str:
    named = os.environ.get(CALLBACKS.variable, "").split(",")
    return ",".join(name for name in named if name not in ("", _CALLBACK))


def _hide_from_children() -> None:
    """A child of another environment could not load our class, and its datasets would fail."""
    os.putenv(CALLBACKS.variable, _of_others())


def _telling_the_run(plain: Any, *args: Any, **kwargs: Any) -> Any:
    """Tells the run of each step as Ray plans it, which is before the steps are fused."""
    plan, run = plain(*args, **kwargs), getattr(_planning, "run", None)

    def plan_and_tell(logical: Any, *args: Any, **kwargs: Any) -> Any:
        physical = plan(run.to_plan(logical) if run else logical, *args, **kwargs)
        if run:
            run.planned(physical, logical, *args, **kwargs)
        return physical

    return plan_and_tell
