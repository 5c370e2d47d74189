"""Replacing functions under every name that they have, also in modules that are imported later."""

import builtins
import contextlib
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

Around = Callable[..., Any]
"""It gets the plain function, and then that function's arguments."""

# Python's own import machinery uses these, for its bytecode.
_LEFT_ALONE = ("posix", "_io")


class _StandIn:
    """A Python function would become a method in a class, which a built-in one does not."""

    def __init__(self, name: str, plain: Callable[..., Any], around: Around) -> None:
        self.name, self.plain, self._around = name, plain, around
        functools.update_wrapper(self, plain)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self.plain, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.name,)


class Replacements:
    """A module that is imported meanwhile may keep a stand-in, which must then do no harm."""

    def __init__(self, arounds: Mapping[str, Around]) -> None:
        """A name is written as `module:function` or `module:Class.method`."""
        self._waiting = dict(arounds)
        self._stand_ins: dict[int, Any] = {}
        """By the id of the plain function."""
        self._places: list[tuple[object, str, Any, Any]] = []
        """Each owner and attribute, with the plain function and its stand-in."""
        self._searched: set[str] = set()

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        plain_import, modules_seen = builtins.__import__, 0

        def import_and_replace(*args: Any, **kwargs: Any) -> Any:
            nonlocal modules_seen
            module = plain_import(*args, **kwargs)
            if builtins.__import__ is import_and_replace and len(sys.modules) != modules_seen:
                modules_seen = len(sys.modules) if self._replace_imported() else 0
            return module

        for owner, attribute, plain, stand_in in self._places:
            if getattr(owner, attribute, None) is plain:
                setattr(owner, attribute, stand_in)
        try:
            self._replace_imported()
            self._replace_other_names()
            with mock.patch("builtins.__import__", import_and_replace):
                yield
        finally:
            for owner, attribute, plain, stand_in in self._places:
                if getattr(owner, attribute, None) is stand_in:
                    setattr(owner, attribute, plain)

    def _replace_imported(self) -> bool:
        """Whether none is left to wait for a module that is still being imported."""
        is_settled = True
        for name in list(self._waiting):
            module_name, _, path = name.partition(":")
            owner: Any = sys.modules.get(module_name)
            if getattr(getattr(owner, "__spec__", None), "_initializing", False):
                is_settled = False
            elif owner and (around := self._waiting.pop(name, None)):
                *kind, attribute = path.split(".")
                with contextlib.suppress(AttributeError):
                    owner = getattr(owner, kind[0]) if kind else owner
                    plain = getattr(owner, attribute)
                    stand_in: Any = _StandIn(name, plain, around)
                    self._stand_ins[id(plain)] = stand_in
                    self._replace(owner, attribute, plain, _method(stand_in) if kind else stand_in)
        return is_settled

    def _replace_other_names(self) -> None:
        """As after `from os import remove`. Each module is searched once."""
        for name in sys.modules.keys() - self._searched - set(_LEFT_ALONE):
            self._searched.add(name)
            module = sys.modules.get(name)
            with contextlib.suppress(AttributeError):  # A lazy module is not to be loaded by this.
                for attribute, value in list(object.__getattribute__(module, "__dict__").items()):
                    if stand_in := self._stand_ins.get(id(value)):
                        self._replace(module, attribute, value, stand_in)

    def _replace(self, owner: object, attribute: str, plain: Any, stand_in: Any) -> None:
        self._places.append((owner, attribute, plain, stand_in))
        setattr(owner, attribute, stand_in)


def _method(stand_in: _StandIn) -> Callable[..., Any]:
    return functools.wraps(stand_in.plain)(lambda *args, **kwargs: stand_in(*args, **kwargs))
