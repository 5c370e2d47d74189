"""Follows the passes of torch's DataLoaders. This imports only the standard library.

Accelerate and Ray's `prepare_data_loader` build a loader anew from another's attributes, to shard
it. They hand on its `timeout` as it is, and nothing depends on that number's type. So that number
carries the means to follow a metered loader.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Follow = Callable[[Callable[[], Iterator[Any]]], Iterator[Any]]
"""It gets a function that starts an iteration, and gives the same batches as it observes them."""

_following_all: list[Callable[[Any], Follow | None]] = []


class _MarkedTimeout(float):
    follow: Follow

    def __deepcopy__(self, memo: object) -> float:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as a plain float, since nothing observes in another process."""
        return float, (float(self),)


def is_data_loader(batches: object) -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(batches, module.DataLoader)


def marked(timeout: float, follow: Follow) -> float:
    """Returns a timeout that has each pass followed of the DataLoader which is given it."""
    _patch_loaders()
    number = _MarkedTimeout(timeout)
    number.follow = follow
    return number


def is_marked(batches: Any) -> bool:
    return is_data_loader(batches) and isinstance(getattr(batches, "timeout", 0), _MarkedTimeout)


@contextmanager
def following_all(follow_of: Callable[[Any], Follow | None]) -> Iterator[None]:
    """Follows each pass of an unmarked loader as `follow_of(loader)` says."""
    if "torch.utils.data" in sys.modules:
        _patch_loaders()
    _following_all.append(follow_of)
    try:
        yield
    finally:
        _following_all.remove(follow_of)


class _FollowedIterator:
    """Does what a loader's iterator does: it has a length, and goes on after an error."""

    def __init__(self, begin: Callable[[], Any], follow: Follow) -> None:
        begin = functools.cache(begin)
        self._batches, self._iterator, self._follow = follow(begin), begin(), follow

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._iterator)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_iterator"), name)

    def __len__(self) -> int:
        return len(self._iterator)

    def __iter__(self) -> Iterator[Any]:
        iter(self._batches)  # This tells the follower that a loop begins.
        return self

    def __next__(self) -> Any:
        try:
            return next(self._batches)
        except Exception:
            iterator = self._iterator
            self._batches = self._follow(lambda: iterator)
            raise


@functools.cache
def _patch_loaders() -> None:
    kind = sys.modules["torch.utils.data"].DataLoader
    original = kind.__iter__

    @functools.wraps(original)
    def iterate(loader: Any) -> Any:
        begin = functools.partial(original, loader)
        if is_marked(loader):
            return _FollowedIterator(begin, loader.timeout.follow)
        follow = _following_all[-1](loader) if _following_all else None
        return _FollowedIterator(begin, follow) if follow else begin()

    kind.__iter__ = iterate
