"""Timing a checkpoint's download, in a train function that does not time it itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import ray.train


@contextmanager
def hearing_downloads(hear: Callable[[Any, float], None]) -> Iterator[None]:
    checkpoint_cls = ray.train.Checkpoint
    plain_to, plain_as = checkpoint_cls.to_directory, checkpoint_cls.as_directory

    depth = 0

    @contextmanager
    def timed(checkpoint: Any) -> Iterator[None]:
        nonlocal depth
        start, depth = time.perf_counter(), depth + 1
        try:
            yield
        finally:
            depth -= 1
        if not depth:  # In some versions of Ray, one of the two calls the other.
            hear(checkpoint, time.perf_counter() - start)

    def to_directory(checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
        with timed(checkpoint):
            return plain_to(checkpoint, *args, **kwargs)

    @contextmanager
    def as_directory(checkpoint: Any) -> Iterator[str]:
        with ExitStack() as stack:
            with timed(checkpoint):
                folder = stack.enter_context(plain_as(checkpoint))
            yield folder

    with mock.patch.multiple(checkpoint_cls, to_directory=to_directory, as_directory=as_directory):
        yield
