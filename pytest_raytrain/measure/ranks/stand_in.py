"""`metered` returns a stand-in in a test. This imports only the standard library.

Frameworks choose what to do by the type of the batches, and some build them anew. So whatever
works on the batches must do the same on their stand-in, and what is made from it stays metered.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from pytest_raytrain.ray_compat import data_loaders
from pytest_raytrain.ray_compat.data_loaders import Follow

# Python looks for these on the type, and so a stand-in's type has those that the batches' has.
_OPERATORS = [
    *("__len__", "__bool__", "__getitem__", "__setitem__", "__delitem__", "__contains__"),
    *("__reversed__", "__enter__", "__exit__", "__repr__", "__str__", "__eq__", "__hash__"),
]
_OWN_METHODS = ("__iter__", "__copy__", "__deepcopy__", "__enter__")


def stand_in(batches: Any, follow: Follow) -> Any:
    kind = type(batches)
    members = {name: _forwarded(name) for name in _OPERATORS if getattr(kind, name, None)}
    own_type = _StandInType(kind.__name__, (_StandIn,), members)
    own_type.kind, own_type.follow = kind, follow
    instance: Any = object.__new__(own_type)  # type: ignore[arg-type]
    _state(instance).update(batches=batches, follow=follow)
    return instance


class _StandInType(type):
    kind: type
    follow: Follow

    @property  # type: ignore[misc]
    def __mro__(cls) -> tuple[type, ...]:
        """This is where `Iterator`, `Sized` and their kin look for methods."""
        return cls.kind.__mro__

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        """Lightning builds a loader anew by calling its type."""
        built = cls.kind(*args, **kwargs)
        return built if data_loaders.is_marked(built) else stand_in(built, cls.follow)


class _StandIn:
    def __getattribute__(self, name: str) -> Any:
        """Python also asks here for `__class__`, which `isinstance` uses, and for `__dict__`."""
        batches, follow = _parts(self)
        if name in _OWN_METHODS or (name == "__next__" and hasattr(batches, name)):
            return object.__getattribute__(self, name)
        if name == "timeout" and data_loaders.is_data_loader(batches):
            return data_loaders.marked(batches.timeout, follow)
        return getattr(batches, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_state(self)["batches"], name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_state(self)["batches"], name)

    def __iter__(self) -> Iterator[Any]:
        # After next(), a loop goes on with that pass, as it would with the iterator itself.
        batches, follow = _parts(self)
        return iter(_state(self).get("drawn") or follow(functools.partial(iter, batches)))

    def __next__(self) -> Any:
        return next(_state(self).setdefault("drawn", iter(self)))

    def __copy__(self) -> Any:
        batches, follow = _parts(self)
        return stand_in(copy.copy(batches), follow)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        batches, follow = _parts(self)
        return stand_in(copy.deepcopy(batches, memo), follow)


def _state(instance: _StandIn) -> dict[str, Any]:
    state: dict[str, Any] = object.__getattribute__(instance, "__dict__")
    return state


def _parts(instance: _StandIn) -> tuple[Any, Follow]:
    return _state(instance)["batches"], _state(instance)["follow"]


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: _StandIn, *args: Any) -> Any:
        batches = _state(self)["batches"]
        arguments = (batches if argument is self else argument for argument in args)
        returned = getattr(batches, name)(*arguments)
        return self if returned is batches else returned

    return method
