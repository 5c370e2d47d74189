"""Searching a line of commits for the one that made a test slower. Pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# So many commits in a row that ran, and were neither clearly fast nor clearly slow, end the search.
_MOST_UNCLEAR = 3
# A commit that brought less of the whole loss than this is one of several.
_MOST_OF_IT = 0.6


class Difference(NamedTuple):
    change: float
    low: float
    high: float


Measure = Callable[[str, str], Difference | None]
"""The second commit against the first, side by side. None if that could not be done."""


@dataclass(frozen=True)
class Finding:
    kind: Literal["one", "gradual", "among"]
    suspects: Sequence[str]
    step: Difference | None = None
    """What the suspects cost together, measured by itself."""
    measured: dict[str, Difference | None] = field(default_factory=dict)
    """Against the good commit."""


def bisect(commits: Sequence[str], whole: Difference, measure: Measure) -> Finding:
    """The first commit is good, and the last is slower than that by `whole`."""
    good, bad, half = 0, len(commits) - 1, whole.change / 2
    seen: dict[int, Difference | None] = {bad: whole}
    unclear = 0
    while unclear < _MOST_UNCLEAR:
        if not (untried := [at for at in range(good + 1, bad) if at not in seen]):
            break
        at = min(untried, key=lambda at: abs(2 * at - good - bad))
        found = seen[at] = measure(commits[0], commits[at])
        if found is None:
            continue
        if found.low > half:
            good, unclear = at, 0
        elif found.change < half and found.high < 0:
            bad, unclear = at, 0
        else:
            unclear += 1
    step = whole if (good, bad) == (0, len(commits) - 1) else measure(commits[good], commits[bad])
    suspects = commits[good + 1 : bad + 1]
    measured = {commits[at]: seen[at] for at in sorted(seen)}
    # Part of the way down, and surely neither at the top nor at the bottom.
    halfway = any(one and one.high < 0 and one.low > whole.change for one in seen.values())
    if step and step.change > _MOST_OF_IT * whole.change and step.low > whole.change:
        return Finding("gradual", commits[1:], step, measured)
    if len(suspects) == 1 and step and step.high < 0:
        return Finding("one", suspects, step, measured)
    return Finding("gradual" if halfway and suspects[1:] else "among", suspects, step, measured)
