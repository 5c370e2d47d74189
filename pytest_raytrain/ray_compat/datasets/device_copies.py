"""The time that a GPU takes to receive batches. Ray times only the call that queues the copy."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from pytest_raytrain.process.cuda import torch_cuda


class DeviceCopies:
    """CUDA events time each copy, so that nothing waits for the device which did not before."""

    def __init__(self) -> None:
        self._pending: deque[tuple[Any, Any]] = deque()
        self._seconds: float | None = None
        self._lock = threading.Lock()

    def timed(self, copy: Callable[[Any], Any]) -> Callable[[Any], Any]:
        # Ray may copy in a thread of its own, whose current device is the first.
        device = getattr(copy, "_device", None)

        def timed_copy(batch: Any) -> Any:
            if (cuda := torch_cuda()) is None or getattr(device, "type", "cuda") != "cuda":
                return copy(batch)
            stream = cuda.current_stream(device)
            start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
            start.record(stream)
            copied = copy(batch)
            end.record(stream)
            self._pending.append((start, end))
            self.seconds()
            return copied

        return timed_copy

    def seconds(self) -> float | None:
        """Of the copies that have ended, or None if there was none."""
        with self._lock:
            while self._pending and self._pending[0][1].query():
                start, end = self._pending.popleft()
                self._seconds = (self._seconds or 0.0) + start.elapsed_time(end) / 1000
            return self._seconds
