"""The CPU time of a consumer's loop and of its collate function. Ray times only their waits."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from pytest_raytrain.model.stage_seconds import (
    COLLATE,
    CONSUMER_CPU,
    SEEN,
    STEP,
    THREADS,
    StageSeconds,
    add,
)


class ConsumerCpu:
    def __init__(self) -> None:
        self._totals: StageSeconds = {}
        self._lock = threading.Lock()
        self._loop_clock: int | None = None
        self._loop_began = 0.0

    def follow_this_thread(self) -> None:
        """The first thread that draws batches is taken for the loop."""
        if self._loop_clock is None:
            self._loop_clock = time.pthread_getcpuclockid(threading.get_ident())
            self._loop_began = time.clock_gettime(self._loop_clock)

    def timed(self, collate: Callable[[Any], Any], threads: int) -> Callable[[Any], Any]:
        def timed_collate(batch: Any) -> Any:
            began = time.thread_time()
            collated = collate(batch)
            spent = {CONSUMER_CPU: time.thread_time() - began, THREADS: max(1, threads), SEEN: 1}
            with self._lock:
                add(self._totals, {(kind, COLLATE): value for kind, value in spent.items()})
            return collated

        return timed_collate

    def totals(self) -> StageSeconds:
        with self._lock:
            if self._loop_clock is not None:
                with contextlib.suppress(OSError):  # That thread has ended.
                    spent = time.clock_gettime(self._loop_clock) - self._loop_began
                    self._totals[CONSUMER_CPU, STEP[1]] = spent
            return dict(self._totals)
