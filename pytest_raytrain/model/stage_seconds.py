"""Where a process spent its time, and how the ranks' accounts make a round's stages."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

Account = tuple[str, str]
"""A kind, and a stage's name."""
StageSeconds = dict[Account, float]

READ, PREPROCESS, ITERATOR, CONSUMER = "read", "preprocess", "iterator", "consumer"
START_UP = "start_up"
# Its accounts are named "N STAGE", and count the times that this stage had up to N tasks at once.
AT_ONCE = "at once"
# These kinds describe operators, each named by its stages with this between them. Ray's own arrow
# stands within a stage's name where Ray does not time the fused parts apart.
FUSED = "\n"
CPU, MADE, USED, BACKPRESSURE = "cpu", "blocks made", "blocks used", "backpressure"
SUBMITTED, TASKS = "submitted", "tasks ended"
# The rows in the blocks that left a dataset's last queue, and in the batches that its loop drew.
DELIVERED, DRAWN = ("rows", "delivered"), ("rows", "drawn")
# Each block adds its operator's settings to these and one to SEEN, which gives their means.
SEEN, MOST_TASKS, NUM_CPUS = "seen", "most tasks", "num_cpus"
FREE_CPUS, KEPT_CPUS, FIXED_POOL = "free cpus", "kept cpus", "fixed pool"
# These two are by the consumer's stage. Each collated batch adds its threads, and one to SEEN.
CONSUMER_CPU, THREADS = "consumer's cpu", "threads"
STARTING, SCHEDULING = (START_UP, "starting workers"), (START_UP, "scheduling")
PLANNING = (START_UP, "planning")
STEP = (CONSUMER, "step")
OUTSIDE = (CONSUMER, "outside the loop")
FETCH, BATCH, FORMAT, COLLATE, COPY = "fetch", "batch", "format", "collate", "copy to device"
ITERATOR_STAGES = (FETCH, BATCH, FORMAT, COLLATE, COPY)
# These overlap the stages.
WAITED = ("", "the loop waited for a batch")
LOADING = ("", "the loop waited for a timed block in its loader")
STARVED = ("", "Ray Data's iterator waited for a block")
YIELDED = ("", "Ray Data's iterator waited for the loop")
RUNNING = ("", "a dataset was running")
FILLING = ("", "a dataset had yet to make its first block")

Span = tuple[float, float]


class Backlog(NamedTuple):
    """One operator at one moment, in blocks."""

    waiting: int
    """Those that it has made and the next stage has yet to take."""
    made: int
    finished: bool
    running_actors: int = 0
    starting_actors: int = 0


def is_wall_time(account: Account) -> bool:
    """Whether it goes on counting while the process is suspended."""
    return account[0] not in (CPU, CONSUMER_CPU, MADE, USED, TASKS, DRAWN[0])


def add(total: StageSeconds, more: Mapping[Account, float], times: int = 1) -> StageSeconds:
    for account, seconds in more.items():
        total[account] = total.get(account, 0.0) + times * seconds
    return total


def of_kind(stage_s: StageSeconds, *kinds: str) -> float:
    return sum(seconds for (kind, _), seconds in stage_s.items() if kind in kinds)


def by_kind(ranks: Sequence[StageSeconds]) -> dict[str, dict[str, float]]:
    """The producers' seconds over all tasks, and the consumer's for one rank."""
    found: dict[str, dict[str, float]] = defaultdict(dict, {START_UP: {}})
    for account in dict.fromkeys(account for stage_s in ranks for account in stage_s):
        (kind, name), each = account, [stage_s.get(account, 0.0) for stage_s in ranks]
        if account == SCHEDULING:
            # Tasks also pause because the consumer is behind, and then it does not wait for them.
            waited = min(map(starved, ranks)) - sum(one.get(FILLING, 0.0) for one in ranks)
            found[kind][name] = min(sum(each), waited)
        elif kind in (READ, PREPROCESS, START_UP):
            found[kind][name] = sum(each)
        elif kind in (ITERATOR, CONSUMER):
            # A rank waits for the others in its step, so the shortest is nearest the truth. The
            # rest, such as a checkpoint, may fall to one rank and hold up all.
            found[CONSUMER][name] = min(each) if account in (STEP, OUTSIDE) else max(each)
    return found


def between_blocks(began: float, operators: Sequence[Sequence[Span]]) -> StageSeconds:
    """The time in which none of a dataset's tasks was making a block, from the blocks' spans."""
    operators = [spans for spans in operators if spans]
    if not operators:
        return {}
    firsts = {min(spans) for spans in operators}
    found, busy_until = {STARTING: 0.0, SCHEDULING: 0.0}, began
    for start, end in sorted(span for spans in operators for span in spans):
        found[STARTING if (start, end) in firsts else SCHEDULING] += max(0.0, start - busy_until)
        busy_until = max(busy_until, end)
    return found | {FILLING: max(0.0, min(end for _, end in operators[-1]) - began)}


def covered_s(spans: Iterable[Span]) -> float:
    """Returns the time that lies in any of them."""
    total, until = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, until))
        until = max(until, end)
    return total


def shared_listing(listings: Mapping[str, Sequence[Span]]) -> StageSeconds:
    """Start-up counts as serial, so this takes off the time that several listings had in common."""
    own_s = {name: sum(end - start for start, end in spans) for name, spans in listings.items()}
    if len(own_s) < 2 or not (total_s := sum(own_s.values())):
        return {}
    part = covered_s(span for spans in listings.values() for span in spans) / total_s
    return {(START_UP, name): (part - 1) * seconds for name, seconds in own_s.items()}


def most_at_once(spans: Sequence[Span]) -> int:
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in changes), default=0)


def tasks_at_once(ranks: Sequence[StageSeconds]) -> dict[str, int]:
    """The most that each stage had."""
    seen = (
        name.split(" ", 1)
        for own in ranks
        for (kind, name), n in own.items()
        if kind == AT_ONCE and n > 0
    )
    return dict(sorted(((stage, int(tasks)) for tasks, stage in seen), key=lambda it: it[1]))


def starved(stage_s: StageSeconds) -> float:
    """For how long the producers held this rank up."""
    waited = stage_s.get(WAITED, 0.0) + stage_s.get(LOADING, 0.0)
    return max(stage_s.get(STARVED, 0.0), waited - of_kind(stage_s, ITERATOR))
