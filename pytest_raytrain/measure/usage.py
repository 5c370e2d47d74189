"""What a round used besides time: the disk that objects spilled to, and the S3 server's CPU."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from pytest_raytrain.measure.machine import cpu_limit

Counter = Callable[[], float | None]
"""A total so far, or None where it is not known."""


@dataclass
class Usage:
    spilled_bytes: Counter = lambda: None
    store_cpu_s: Counter = lambda: None

    def start(self) -> None:
        self._start = (self.spilled_bytes(), self.store_cpu_s(), time.monotonic())

    def stop(self, rounds: int = 1) -> dict[str, float]:
        """The built-in metrics of each of the rounds since the start."""
        spilled, store, start = self._start
        seconds, found = time.monotonic() - start, {}
        if store is not None and (now := self.store_cpu_s()) is not None:
            found["store_cpu_share"] = min(1.0, max(0.0, now - store) / seconds / cpu_limit())
        if spilled is not None and (now := self.spilled_bytes()) is not None:
            # The total falls when a node is lost.
            found["spilled_bytes"] = max(0.0, now - spilled) / max(1, rounds)
        return found
