"""Parses the values of options. Each function raises ValueError with what it expected."""

import math
from collections.abc import Callable
from urllib.parse import urlsplit

EMBEDDED = ("moto", "minio")
_FAILABLE = ("regressed", "changed", "new", "inconclusive", "improved")


def one_of(choices: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def filled(text: str) -> str:
    if not text:
        raise ValueError("the value is empty")
    return text


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def tolerance(text: str) -> float:
    value = _number(text[:-1]) / 100 if text.endswith("%") else _number(text)
    if not 0 <= value < 1:
        raise ValueError("expected a fraction under 1, such as 0.1, or a percentage, such as 10%")
    return value


def seconds(text: str) -> float:
    if not 0 < (value := _number(text)) < math.inf:
        raise ValueError("expected a positive number of seconds")
    return value


def verdicts(text: str) -> frozenset[str]:
    return frozenset(map(one_of(_FAILABLE), text.replace(",", " ").split()))


def address(text: str) -> str:
    if "://" in text:
        raise ValueError(
            "Ray Data cannot run through Ray Client or the dashboard. Run pytest on a node of the "
            "cluster, for example with `ray job submit`, and give HOST:PORT or auto"
        )
    parts = urlsplit(f"//{text}")
    if text != "auto" and not (parts.hostname and parts.port):
        raise ValueError("expected HOST:PORT or auto")
    return text


def store(text: str) -> str:
    if text in (*EMBEDDED, "aws"):
        return text
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected moto, minio, aws or an http(s):// URL")
    if parts.username or parts.path.strip("/") or parts.query:
        raise ValueError("expected only a scheme, a host and a port in the URL")
    return text.rstrip("/")


def s3_uri(text: str) -> str:
    if not text.startswith("s3://") or not text[5:].split("/")[0]:
        raise ValueError("expected s3://bucket or s3://bucket/prefix")
    return text
