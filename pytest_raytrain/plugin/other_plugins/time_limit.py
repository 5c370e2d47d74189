"""pytest-timeout's limit is for one run of a test, and not for what explains its verdict."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

TIME_LIMIT = pytest.StashKey[Any]()


@contextmanager
def without_time_limit(item: pytest.Item) -> Iterator[None]:
    if (limit := item.stash.get(TIME_LIMIT, None)) is None:
        yield
        return
    item.config.hook.pytest_timeout_cancel_timer(item=item)
    try:
        yield
    finally:
        item.config.hook.pytest_timeout_set_timer(item=item, settings=limit)
