"""Something of ours that needs private parts of Ray, and is all that is lost when one moves."""

import functools
import logging
import pkgutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ParamSpec, TypeVar
from unittest import mock

from pytest_raytrain.errors import RayLacks

P = ParamSpec("P")
T = TypeVar("T")
Fallback = TypeVar("Fallback")

_log = logging.getLogger(__name__)


def require(what: str, name: str) -> None:
    """For a public name that older releases lack. `what` completes "has no …"."""
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        version = sys.modules["ray"].__version__
        raise RayLacks(f"Ray {version} has no {what} ({name.replace(':', '.')})") from None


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

    def check(self) -> None:
        """In the driver, for what only workers use: nobody would see their warning."""
        _ = self.available

    def or_else(self, fallback: Fallback) -> Callable[[Callable[P, T]], Callable[P, T | Fallback]]:
        """For a function that uses this feature: its value where Ray does not answer."""

        def decorate(function: Callable[P, T]) -> Callable[P, T | Fallback]:
            @functools.wraps(function)
            def guarded(*args: P.args, **kwargs: P.kwargs) -> T | Fallback:
                try:
                    return function(*args, **kwargs) if self.available else fallback
                except Exception as error:
                    _log.debug("%s failed", function.__qualname__, exc_info=True)
                    # A field or an argument has moved. Other errors are a busy or closed cluster's.
                    moved = isinstance(error, AttributeError | TypeError)
                    if moved and sys.modules["ray"].is_initialized():
                        self._warn(repr(error))
                    return fallback

            return guarded

        return decorate

    def patch(self, alias: str, replace: Callable[[Any], Any]) -> AbstractContextManager[Any]:
        """For the length of the block, `replace(original)` stands in for that object."""
        if not self.available:
            return nullcontext()
        module, _, path = self.names[alias].partition(":")
        owner, _, name = path.rpartition(".")
        found = pkgutil.resolve_name(f"{module}:{owner}")
        return mock.patch.object(found, name, replace(getattr(found, name)))

    def around(self, alias: str, call: Callable[..., Any]) -> AbstractContextManager[Any]:
        """For the length of the block, that function is `call(original, *arguments)`."""

        def replace(plain: Any) -> Any:
            return functools.wraps(plain)(lambda *args, **kwargs: call(plain, *args, **kwargs))

        return self.patch(alias, replace)

    def _warn(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            version = sys.modules["ray"].__version__
            text = (
                "With Ray %s, pytest-raytrain does without %s: %s. A newer release may mend that."
            )
            _log.warning(text, version, self.what, why)
