"""Slowdowns that one change is allowed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

TRAILER = "Raytrain-Accept"
_BOUND = r"(\d+(?:\.\d+)?) ?%"


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    pattern: str
    bound: float
    """This is the largest drop that passes, as a fraction."""
    reason: str

    @classmethod
    def from_option(cls, text: str) -> "Acceptance":
        if not (match := re.fullmatch(rf"(.+?) *= *{_BOUND}", text.strip())):
            raise ValueError("expected PATTERN=30%")
        return cls._of(match[1], match[2], "--raytrain-accept")

    @classmethod
    def from_trailer(cls, text: str) -> "Acceptance":
        if not (match := re.fullmatch(rf"(.+?)[ =]{_BOUND}[ :,]+(\S.*)", " ".join(text.split()))):
            raise ValueError(f"expected {TRAILER}: PATTERN 30% REASON")
        return cls._of(*match.groups())

    @classmethod
    def _of(cls, pattern: str, percent: str, reason: str) -> "Acceptance":
        if float(percent) >= 100:
            raise ValueError("the bound must be under 100%, or no slowdown could exceed it")
        return cls(pattern=pattern.strip("'\"`"), bound=float(percent) / 100, reason=reason)

    def matches(self, test: str) -> bool:
        """The pattern may match any part of the name. Only `*` is special, as names hold `[`."""
        return bool(re.search(".*".join(map(re.escape, self.pattern.split("*"))), test))


def accepted_for(test: str, acceptances: Iterable[Acceptance]) -> Acceptance | None:
    """Returns the acceptance with the largest bound among those that match the test."""
    matching = [acceptance for acceptance in acceptances if acceptance.matches(test)]
    return max(matching, key=lambda acceptance: acceptance.bound, default=None)
