"""Sending the functions of test modules and conftest files to workers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import pytest
from ray import cloudpickle


@contextmanager
def sent_by_value(item: pytest.Item) -> Iterator[None]:
    """pytest loads these under names that a worker cannot import, or that mean another file."""
    candidates = [*item.config.pluginmanager.get_plugins(), getattr(item, "module", None)]
    modules = {
        module
        for module in candidates
        if isinstance(module, ModuleType)
        and sys.modules.get(module.__name__) is module
        and (
            module is candidates[-1] or str(getattr(module, "__file__", "")).endswith("conftest.py")
        )
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    }
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
