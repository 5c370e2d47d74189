"""Following a DataLoader that is built anew from another's attributes. Standard library only.

Accelerate and Ray's `prepare_data_loader` do that to shard it. They hand on its `timeout` as it
is, and nothing depends on that number's type. So the number carries the means to follow a pass.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

Follow = Callable[[Callable[[], Iterator[Any]]], Iterator[Any]]
"""Given a function that starts an iteration, it gives the same batches, and observes them."""


class _MarkedTimeout(float):
    follow: Follow

    def __deepcopy__(self, memo: object) -> float:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Nothing observes in another process."""
        return float, (float(self),)


def is_data_loader(batches: object) -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(batches, module.DataLoader)


def marked(timeout: float, follow: Follow) -> float:
    """A DataLoader that is given this timeout has each of its passes followed."""
    _follow_marked_loaders()
    number = _MarkedTimeout(timeout)
    number.follow = follow
    return number


def is_marked(batches: Any) -> bool:
    return is_data_loader(batches) and isinstance(getattr(batches, "timeout", 0), _MarkedTimeout)


@functools.cache
def _follow_marked_loaders() -> None:
    kind = sys.modules["torch.utils.data"].DataLoader
    original = kind.__iter__

    @functools.wraps(original)
    def iterate(loader: Any) -> Any:
        begin = functools.partial(original, loader)
        return loader.timeout.follow(begin) if is_marked(loader) else begin()

    kind.__iter__ = iterate
