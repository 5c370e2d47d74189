"""A pytest plugin that keeps only the first test of each file."""

from pathlib import Path

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    first: dict[Path, pytest.Item] = {}
    for item in items:
        first.setdefault(item.path, item)
    items[:] = first.values()
