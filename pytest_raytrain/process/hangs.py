"""In words: where the ranks and tasks were at a deadline, and whether they had stopped."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_raytrain.process.stacks import WATCH_S, Whereabouts, as_text
from pytest_raytrain.text import plural

LONGER = "If it needs longer, set --raytrain-timeout."
_STOPPED = "so more time is unlikely to help."
# How many of its longest steps a rank may be late by.
_LATE = 2
_MOST_PLACES = 10


def progress(processes: Sequence[Whereabouts]) -> str:
    ranks = [one for one in processes if one.rank is not None and not one.ended]
    waits = [(one.since_batch_s, one) for one in ranks if one.since_batch_s is not None]
    moved = any(one.moved for one in processes)
    if waits:
        wait_s, latest = min(waits, key=lambda pair: pair[0])
        last = f"rank {latest.rank} drew batch {latest.batches:,}"
        if wait_s <= max(WATCH_S, _LATE * latest.longest_gap_s):
            return f"It was still making progress: {last} {wait_s:.1f} s before. {LONGER}"
        if moved:
            return f"Code was still running, but no batch had come for {wait_s:.0f} s. {LONGER}"
        return f"It had stopped: no batch had come for {wait_s:.0f} s, {_STOPPED}"
    if ranks and moved:
        return f"It was still making progress. {LONGER}"
    if ranks:
        return f"It seems to have stopped: your code did not move in {WATCH_S:g} s. {LONGER}"
    return LONGER


def places(processes: Sequence[Whereabouts]) -> str:
    """Those that are in the same lines are shown once. Each begins with a line break."""
    groups: dict[str, list[Whereabouts]] = defaultdict(list)
    for one in sorted(processes, key=lambda one: (one.rank is None, one.rank or 0, one.title)):
        if place := _place(one):
            groups[place].append(one)
    lines = [f"\n{_who(some)} {place}" for place, some in groups.items()]
    if more := lines[_MOST_PLACES:]:
        lines[_MOST_PLACES:] = [f"\nOthers were in {plural(len(more), 'more place')}."]
    return "".join(lines)


def _place(one: Whereabouts) -> str | None:
    if not one.answered:
        return "gave no answer, as when native code holds Python's lock."
    if one.ended:
        return "had left the train function."
    if not one.stacks:
        return None
    stacks = "\n and, in another thread:\n".join(dict.fromkeys(map(as_text, one.stacks)))
    return f"{'ran' if one.moved else 'waited'} in:\n{stacks}"


def _who(some: Sequence[Whereabouts]) -> str:
    ranks = [str(one.rank) for one in some if one.rank is not None]
    titles = Counter(one.title.removeprefix("ray::") for one in some if one.rank is None)
    names = [f"{plural(count, 'task')} of {title}" for title, count in titles.items()]
    if ranks:
        names.insert(0, f"Rank{'s' if ranks[1:] else ''} {', '.join(ranks)}")
    return " and ".join(names)
