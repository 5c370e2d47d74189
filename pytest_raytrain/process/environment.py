"""Changing environment variables for a while."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

DEFAULTS_OF_IMPORTS = {
    "RAY_CLIENT_MODE": r"0",
    "TORCHINDUCTOR_CACHE_DIR": r".*/torchinductor_[^/]*",
}


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set these variables (None removes one), and put back only these afterwards."""
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


@contextmanager
def despite_imports() -> Iterator[None]:
    """Importing Ray and torchvision sets these to their defaults. Take that back."""
    absent = DEFAULTS_OF_IMPORTS.keys() - os.environ.keys()
    try:
        yield
    finally:
        for name in absent:
            if re.fullmatch(DEFAULTS_OF_IMPORTS[name], os.environ.get(name, "")):
                del os.environ[name]


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
