"""Keeps secrets out of the texts that reports carry."""

import contextlib
import dataclasses
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

_SECRET_WORD = (
    r"token(?!i[sz])|secret|passw|passphrase|credential|auth(?!or(?!i[sz]))|dsn|cookie|signature"
    r"|conn(?:ection)?_?str|(?:api|access|private)-?key|(?<![a-z])(?:key|pwd|pass|sig)(?![a-z])"
)
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
# This matches the credentials in a URL, in a header, and in a query or a connection string.
_IN_TEXT = re.compile(
    r"(://)(?:[^\s/@:]*:[^\s'\"]*|[^/\s@]+)(?=@)"
    r"|(\bBearer )[\w.~+/=-]{6,}"
    rf"|(\b[\w-]{{0,40}}(?:{_SECRET_WORD})[\w-]{{0,40}}=)[^&;\s'\"<),]{{6,}}",
    re.IGNORECASE,
)
# A shorter text is as likely to be an ordinary word of the message.
_SHORTEST = 6
_MOST_PARTS = 500


def secret_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Maps each value that may be a secret to the name to show in its place."""
    return {value: name for name, value in environment.items() if _SECRET_NAME.search(name)}


def secret_texts(name: str, value: object, *, is_hidden: bool = False) -> Iterator[str]:
    """Yields a fixture's or a parameter's value if it is text, and those parts that are secret."""
    is_secret = is_hidden or isinstance(value, str | bytes) or bool(_SECRET_NAME.search(name))
    waiting = deque([(value, is_secret)])
    for _ in range(_MOST_PARTS):
        if not waiting:
            return
        part, is_secret = waiting.popleft()
        # An object of the user's may raise at any look, and that must not cost the report.
        with contextlib.suppress(Exception):
            if not isinstance(part, str | bytes):
                waiting.extend((inner, is_secret or hidden) for inner, hidden in _parts(part))
            elif is_secret:
                yield os.fsdecode(part[:10_000])


def redacted(text: str, secrets: Mapping[str, str]) -> str:
    """Replaces each secret with its name in angle brackets. The path of a file is no secret."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST and not os.path.lexists(secret):
            for spelling in (secret, repr(secret)[1:-1]):
                text = text.replace(spelling, f"<{secrets[secret]}>")
    return _IN_TEXT.sub(r"\1\2\3<hidden>", text)


def _parts(value: object) -> Iterator[tuple[object, bool]]:
    """Yields each part of the value, and whether its name or its field marks it as a secret."""
    hidden: set[str] = set()
    named: dict[Any, object] = {}
    if isinstance(value, dict):
        named = value
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        named = dict(zip(value._fields, value, strict=True))
    elif isinstance(value, list | tuple):
        named = dict(enumerate(value[:_MOST_PARTS]))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        named = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        hidden = {field.name for field in dataclasses.fields(value) if not field.repr}
    elif not isinstance(value, type | ModuleType | FunctionType):
        named = object.__getattribute__(value, "__dict__")
    for name, part in islice(named.items(), _MOST_PARTS):
        yield part, name in hidden or bool(_SECRET_NAME.search(str(name)))
