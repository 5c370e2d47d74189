"""The private parts of Ray Data, for setting its context and ending its pipelines."""

import contextlib
import gc
import threading
from types import GeneratorType
from typing import Any

import ray.data

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.feature import Feature

_JOIN_S = 3
_ITERATOR_THREADS = ("Prefetcher", "iter_threaded", "map_tp_")
_POLICIES = "ray.data._internal.execution.backpressure_policy:ENABLED_BACKPRESSURE_POLICIES"

CONTEXT = Feature("a DataContext of each test's own", set="ray.data:DataContext._set_current")
RESERVATION = Feature(
    "the tuned loader's fast start", policies=_POLICIES, key=f"{_POLICIES}_CONFIG_KEY"
)
PIPELINES = Feature(
    "ending the passes that a test leaves unfinished",
    executor="ray.data._internal.execution.streaming_executor:StreamingExecutor",
    prefetcher="ray.data._internal.block_batching.util:WaitBlockPrefetcher",
)


@CONTEXT.or_else(None)
def set_data_context(context: Any) -> None:
    CONTEXT.set(context)


@RESERVATION.or_else(None)
def switch_off_reservation(context: Any) -> None:
    """With Ray's reservation of resources, a pass runs one task at a time for its first second."""
    # The budget's policy has nothing to do without it, and in Ray 2.55 it then crashes.
    enabled = context.get_config(RESERVATION.key, RESERVATION.policies)
    kept = [policy for policy in enabled if "ResourceBudget" not in policy.__name__]
    context.set_config(RESERVATION.key, kept)
    if context.op_resource_reservation_enabled:  # Setting a name that has moved would not fail.
        context.op_resource_reservation_enabled = False


@PIPELINES.or_else(None)
def stop_pipelines() -> None:
    """Ends the passes that a test left half done. Their threads crash us if they outlive Ray."""
    executor, prefetcher = PIPELINES.executor, PIPELINES.prefetcher
    threads = [
        thread
        for thread in threading.enumerate()
        if isinstance(thread, executor) or thread.name.startswith(_ITERATOR_THREADS)
    ]
    for thread in threads:
        if isinstance(thread, executor):
            thread.shutdown(force=True)
    if not threads:
        return
    # A traceback can keep an iterator alive until some later test, or the end of the run.
    for thing in gc.get_objects():
        if type(thing) is GeneratorType and thing.gi_code.co_filename == ray.data.iterator.__file__:
            with contextlib.suppress(Exception):  # It may be running, or fail as it ends.
                thing.close()
        elif type(thing) is prefetcher:
            thing.stop()  # Ray 2.55 stops it only at the end of a whole pass.
    end = monotonic() + _JOIN_S
    for thread in threads:
        thread.join(max(0.0, end - monotonic()))
