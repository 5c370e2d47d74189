"""Sends the functions of test modules and conftest files to workers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import pytest
from ray import cloudpickle


@contextmanager
def sent_by_value(item: pytest.Item) -> Iterator[None]:
    """Pickles them whole, since a worker cannot import them by the names that pytest gave them."""
    conftests = filter(_is_conftest, item.config.pluginmanager.get_plugins())
    modules = {
        module
        for module in [*conftests, getattr(item, "module", None)]
        if isinstance(module, ModuleType)
        and sys.modules.get(module.__name__) is module
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    }
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_conftest(plugin: object) -> bool:
    return str(getattr(plugin, "__file__", "")).endswith("conftest.py")
