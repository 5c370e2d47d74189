"""Times what Ray's iterator does not: the CPU of a loop and of collation, and copies to a GPU."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from pytest_raytrain.model.stage_seconds import COLLATE, STEP, StageTotals
from pytest_raytrain.process.cuda import torch_cuda


class ConsumerTimes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cpu_s: dict[str, float] = {}
        self._loop_clock: int | None = None
        self._loop_began = 0.0
        self._collated_batches = self._collate_threads = 0
        self._copies: deque[tuple[Any, Any]] = deque()
        self._copying_s: float | None = None

    def follow_this_thread(self) -> None:
        """The first thread that draws batches is taken for the loop."""
        if self._loop_clock is None:
            self._loop_clock = time.pthread_getcpuclockid(threading.get_ident())
            self._loop_began = time.clock_gettime(self._loop_clock)

    def timed_collate(self, collate: Callable[[Any], Any], threads: int) -> Callable[[Any], Any]:
        def timed(batch: Any) -> Any:
            began = time.thread_time()
            collated = collate(batch)
            with self._lock:
                self._cpu_s[COLLATE] = self._cpu_s.get(COLLATE, 0.0) + time.thread_time() - began
                self._collated_batches += 1
                self._collate_threads += max(1, threads)
            return collated

        return timed

    def timed_copy(self, copy: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """CUDA events time each copy, so that nothing waits for the device which did not before."""
        # Ray may copy in a thread of its own, whose current device is the first.
        device = getattr(copy, "_device", None)

        def timed(batch: Any) -> Any:
            if (cuda := torch_cuda()) is None or getattr(device, "type", "cuda") != "cuda":
                return copy(batch)
            stream = cuda.current_stream(device)
            start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
            start.record(stream)
            copied = copy(batch)
            end.record(stream)
            self._copies.append((start, end))
            self.copying_s()
            return copied

        return timed

    def copying_s(self) -> float | None:
        """Returns the time of the copies that have ended, or None if there was none."""
        with self._lock:
            while self._copies and self._copies[0][1].query():
                start, end = self._copies.popleft()
                self._copying_s = (self._copying_s or 0.0) + start.elapsed_time(end) / 1000
            return self._copying_s

    def totals(self) -> StageTotals:
        with self._lock:
            if self._loop_clock is not None:
                with contextlib.suppress(OSError):  # The loop's thread has ended.
                    self._cpu_s[STEP.name] = time.clock_gettime(self._loop_clock) - self._loop_began
            return StageTotals(
                consumer_cpu_s=dict(self._cpu_s),
                collated_batches=self._collated_batches,
                collate_threads=self._collate_threads,
            )
