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
    """Sets these variables for the block, and restores only these. None removes a variable."""
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


@contextmanager
def despite_imports() -> Iterator[None]:
    """Removes the variables that importing Ray or torchvision sets to defaults in the block."""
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
