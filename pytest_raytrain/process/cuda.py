"""CUDA, for code that must not import torch."""

import functools
import sys
from types import ModuleType
from typing import Any, Self

from pytest_raytrain.process.pauses import missed


def torch_cuda() -> ModuleType | None:
    """Returns `torch.cuda` if this process has used CUDA. It never imports torch."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def wait_for_gpu() -> None:
    """Call this only between rounds. Within one, it would keep the CPU from running ahead."""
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
        """Returns None without CUDA, and during the capture of a graph, which runs nothing."""
        cuda = torch_cuda()
        return cls(cuda) if cuda and not cuda.is_current_stream_capturing() else None

    def end(self) -> None:
        """Ends the span. A second call does nothing."""
        if self._end is self._start:
            self._end = self._event(self._stream)
            self._missed_s = missed().seconds - self._missed_s

    def seconds(self) -> float | None:
        """Returns the span's length, or None while the GPU has yet to reach its end."""
        # Asking would break the capture of a graph.
        if self._cuda.is_current_stream_capturing() or not self._end.query():
            return None
        return max(0.0, float(self._start.elapsed_time(self._end)) / 1000 - self._missed_s)

    def seconds_since_reached(self) -> float:
        """Returns how long ago the GPU reached the span's start, or 0 if it has not yet."""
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
    """Returns a stream without work, on which an event therefore reads the GPU's clock.

    torch deals out each priority's streams in turn, and few programs ask for this priority.
    """
    return cuda.Stream(device, priority=-1)
