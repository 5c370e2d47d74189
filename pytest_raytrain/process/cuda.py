"""CUDA, for code that must not import torch."""

import functools
import sys
from types import ModuleType
from typing import Any, Self

from pytest_raytrain.process.pauses import missed


def torch_cuda() -> ModuleType | None:
    """If this process has used it. Imports nothing: without torch there is no CUDA work."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def wait_for_gpu() -> None:
    """This is for the ends of a round. Within one, it would keep the CPU from running ahead."""
    if cuda := torch_cuda():
        cuda.synchronize()


class GpuSpan:
    """A stretch of the work that this thread queues on the GPU, timed there by CUDA events."""

    def __init__(self, cuda: ModuleType) -> None:
        self._cuda, self._stream = cuda, cuda.current_stream()
        self._missed_s = missed().seconds
        self._start = self._end = self._event(self._stream)

    @classmethod
    def begin(cls) -> Self | None:
        """There is none without CUDA, nor while a graph is captured, which runs nothing."""
        cuda = torch_cuda()
        return cls(cuda) if cuda and not cuda.is_current_stream_capturing() else None

    def end(self) -> None:
        """Only the first call counts."""
        if self._end is self._start:
            self._end = self._event(self._stream)
            self._missed_s = missed().seconds - self._missed_s

    def seconds(self) -> float | None:
        """From its beginning to its end, or None while the GPU has yet to get there."""
        # Asking would break the capture of a graph.
        if self._cuda.is_current_stream_capturing() or not self._end.query():
            return None
        return max(0.0, float(self._start.elapsed_time(self._end)) / 1000 - self._missed_s)

    def seconds_since_reached(self) -> float:
        """How long ago the GPU finished all that came before it. It is 0 if it has not yet."""
        if not self._start.query():
            return 0.0
        now = self._event(_empty_stream(self._cuda, self._stream.device))
        now.synchronize()
        return float(self._start.elapsed_time(now)) / 1000

    def _event(self, stream: Any) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(stream)
        return event


@functools.cache
def _empty_stream(cuda: ModuleType, device: object) -> Any:
    """An event on it waits for no work, and so reads the GPU's clock.

    torch deals out each priority's streams in turn, and few programs ask for this priority.
    """
    return cuda.Stream(device, priority=-1)
