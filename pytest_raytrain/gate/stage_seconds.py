"""Where a process spent its time, and how the ranks' accounts make a round's stages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

Account = tuple[str, str]
"""A kind, and a stage's name."""
StageSeconds = dict[Account, float]

READ, PREPROCESS, ITERATOR, CONSUMER = "read", "preprocess", "iterator", "consumer"
STEP = (CONSUMER, "step")
OUTSIDE = (CONSUMER, "outside the loop")
# These overlap the stages.
WAITED = ("", "the loop waited for a batch")
LOADING = ("", "the loop waited for a timed block in its loader")
STARVED = ("", "Ray Data's iterator waited for a block")
YIELDED = ("", "Ray Data's iterator waited for the loop")
RUNNING = ("", "a dataset was running")


def add(total: StageSeconds, more: Mapping[Account, float], sign: int = 1) -> StageSeconds:
    for account, seconds in more.items():
        total[account] = total.get(account, 0.0) + sign * seconds
    return total


def of_kind(stage_s: StageSeconds, *kinds: str) -> float:
    return sum(seconds for (kind, _), seconds in stage_s.items() if kind in kinds)


def by_kind(ranks: Sequence[StageSeconds]) -> dict[str, dict[str, float]]:
    """The producers' seconds over all tasks, and the consumer's for one rank."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for account in dict.fromkeys(account for stage_s in ranks for account in stage_s):
        (kind, name), each = account, [stage_s.get(account, 0.0) for stage_s in ranks]
        if kind in (READ, PREPROCESS):
            found[kind][name] = sum(each)
        elif kind:
            # A rank waits for the others in its step, so the shortest is nearest the truth. The
            # rest, such as a checkpoint, may fall to one rank and hold up all.
            found[CONSUMER][name] = min(each) if account in (STEP, OUTSIDE) else max(each)
    return found


def starved(stage_s: StageSeconds) -> float:
    """For how long the producers held this rank up."""
    waited = stage_s.get(WAITED, 0.0) + stage_s.get(LOADING, 0.0)
    return max(stage_s.get(STARVED, 0.0), waited - of_kind(stage_s, ITERATOR))
