"""Importing large libraries in less time, and acting once the user's code has imported one."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def without_collection() -> Iterator[None]:
    """Pauses the garbage collector, which takes a quarter of the time of importing torch."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _AfterImport(MetaPathFinder):
    """Lets the other finders find one module, and makes a call once that has been loaded."""

    def __init__(self, module: str, call: Callable[[], object]) -> None:
        self._module, self._call = module, call

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if fullname != self._module:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(fullname, path, target) for finder in later_finders)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_call(module: ModuleType) -> None:
                load(module)
                if self in sys.meta_path:
                    self._call()

            vars(spec.loader)["exec_module"] = load_and_call
        return spec


@contextmanager
def once_imported(
    module: str, enter: Callable[[], AbstractContextManager[object]]
) -> Iterator[None]:
    """Enters the context of `enter` once the module is imported, and leaves it after the block.

    We never import the module for this, since the user's code may set its variables first.
    """
    with ExitStack() as stack:
        if module in sys.modules:
            stack.enter_context(enter())
        else:
            finder = _AfterImport(module, lambda: stack.enter_context(enter()))
            sys.meta_path.insert(0, finder)
            stack.callback(sys.meta_path.remove, finder)
        yield
