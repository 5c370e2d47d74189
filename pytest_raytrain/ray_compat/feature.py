"""A feature needs private parts of Ray, and is all that is lost when one of them moves."""

import functools
import logging
import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

from pytest_raytrain.errors import RayLacks

P = ParamSpec("P")
T = TypeVar("T")
Fallback = TypeVar("Fallback")
Hook = Callable[..., Any]
"""A hook gets the plain function, and then that function's arguments."""

_log = logging.getLogger(__name__)
# A field or an argument that has moved raises one of these. Other errors are a busy cluster's.
_MOVED = (AttributeError, TypeError)
# This release has everything that we read. Earlier ones lack some of it, which is no news.
_COMPLETE_RELEASE = (2, 61)


def require(what: str, name: str) -> None:
    """Checks for a public name that older releases lack. `what` completes "has no …"."""
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        version = import_module("ray").__version__
        raise RayLacks(f"Ray {version} has no {what} ({name.replace(':', '.')})") from None


def if_told(owner: object, attribute: str, default: Any = None) -> Any:
    """Reads an attribute that older releases lack. In a newer one, its absence is an error."""
    release = tuple(map(int, import_module("ray").__version__.split(".")[:2]))
    if release < _COMPLETE_RELEASE:
        return getattr(owner, attribute, default)
    return getattr(owner, attribute)


@contextmanager
def replaced(owner: object, attribute: str, value: object) -> Iterator[None]:
    original = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, original)


class _Patch:
    """One of Ray's functions is replaced once, for as long as it has any hook."""

    def __init__(self) -> None:
        self._hooks: list[Hook] = []
        self._lock, self._undo = threading.RLock(), ExitStack()

    @contextmanager
    def hooked(self, owner: object, attribute: str, hook: Hook) -> Iterator[None]:
        with self._lock:
            if not self._hooks:
                stand_in = self._stand_in(getattr(owner, attribute))
                self._undo.enter_context(replaced(owner, attribute, stand_in))
            self._hooks.append(hook)
        try:
            yield
        finally:
            with self._lock:
                self._hooks.remove(hook)
                if not self._hooks:
                    self._undo.close()

    def _stand_in(self, plain: Any) -> Any:
        # With the plain function's name, it is pickled by that name as the plain one would be.
        @functools.wraps(plain)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            call = plain
            for hook in list(self._hooks):
                call = functools.partial(hook, call)
            return call(*args, **kwargs)

        return stand_in


_patches: dict[str, _Patch] = {}


class Feature:
    """Its attributes are the objects of `names`, which are looked up when first needed."""

    def __init__(self, what: str, **names: str) -> None:
        """`what` completes "does without …". A name is written as `module:attribute.attribute`."""
        self.what = what
        self.names = names
        self._warned = False

    def __getattr__(self, alias: str) -> Any:
        if alias not in vars(self).get("names", ()):
            raise AttributeError(alias)
        return pkgutil.resolve_name(self.names[alias])

    @functools.cached_property
    def available(self) -> bool:
        for name in self.names.values():
            try:
                pkgutil.resolve_name(name)
            except (ImportError, AttributeError):
                self._warn(f"it has no {name.replace(':', '.')}")
                return False
        return True

    @property
    def works(self) -> bool:
        """Returns whether it has lacked nothing so far, so that its figures are whole."""
        return self.available and not self._warned

    def check(self) -> None:
        """Warns in the driver of a name that only workers use, whose warning nobody would see."""
        _ = self.available

    def or_else(self, fallback: Fallback) -> Callable[[Callable[P, T]], Callable[P, T | Fallback]]:
        """Decorates a function that uses this feature, to return `fallback` where Ray fails it."""

        def decorate(function: Callable[P, T]) -> Callable[P, T | Fallback]:
            @functools.wraps(function)
            def guarded(*args: P.args, **kwargs: P.kwargs) -> T | Fallback:
                try:
                    return function(*args, **kwargs) if self.available else fallback
                except Exception as error:
                    _log.debug("%s failed", function.__qualname__, exc_info=True)
                    if isinstance(error, _MOVED) and import_module("ray").is_initialized():
                        self._warn(repr(error))
                    return fallback

            return guarded

        return decorate

    def set_to(self, alias: str, value: object) -> AbstractContextManager[None]:
        """For the length of the block, the value stands in for that object."""
        return replaced(*self._place(alias), value) if self.available else nullcontext()

    def around(self, alias: str, hook: Hook) -> AbstractContextManager[None]:
        """For the length of the block, calls of that function go through the hook.

        Where the hook misses a part of Ray, the call has the effect that it has without the hook.
        """
        return self.instead_of(alias, functools.partial(self._guarded_call, hook))

    def instead_of(self, alias: str, hook: Hook) -> AbstractContextManager[None]:
        """Works as `around` does, for a hook that protects data and so must never be bypassed."""
        if not self.available:
            return nullcontext()
        return _patches.setdefault(self.names[alias], _Patch()).hooked(*self._place(alias), hook)

    def _guarded_call(self, hook: Hook, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
        values: list[Any] = []
        has_failed = False

        def noted(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_failed
            has_failed = True
            values.append(plain(*args, **kwargs))
            has_failed = False
            return values[-1]

        try:
            return hook(noted, *args, **kwargs)
        except _MOVED as error:
            if has_failed:  # The error is Ray's own, or the user's.
                raise
            _log.debug("A hook failed", exc_info=True)
            self._warn(repr(error))
        return values[-1] if values else plain(*args, **kwargs)

    def _place(self, alias: str) -> tuple[object, str]:
        module, _, path = self.names[alias].partition(":")
        owner, _, attribute = path.rpartition(".")
        return pkgutil.resolve_name(f"{module}:{owner}"), attribute

    def _warn(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            version = import_module("ray").__version__
            text = (
                "With Ray %s, pytest-raytrain does without %s: %s. A newer release may mend that."
            )
            _log.warning(text, version, self.what, why)
