"""Describing where the ranks and tasks were at a deadline, and whether they had stopped."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_raytrain.process.stacks.whereabouts import WATCH_S, Whereabouts, as_text
from pytest_raytrain.text import plural

LONGER = "If it needs longer, set --raytrain-timeout."
_STOPPED = "so more time is unlikely to help."
# A rank has stopped once it has drawn no batch for this many of its longest steps.
_LATE = 2
_MOST_PLACES = 10


def progress(processes: Sequence[Whereabouts]) -> str:
    ranks = [process for process in processes if process.rank is not None and not process.ended]
    waits = [(rank.since_batch_s, rank) for rank in ranks if rank.since_batch_s is not None]
    moved = any(process.moved for process in processes)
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
    """Describes each place once, with the processes that are there, after a line break."""
    groups: dict[str, list[Whereabouts]] = defaultdict(list)
    for process in sorted(processes, key=_ranks_first):
        if place := _place(process):
            groups[place].append(process)
    lines = [f"\n{_who(group)} {place}" for place, group in groups.items()]
    if more := lines[_MOST_PLACES:]:
        lines[_MOST_PLACES:] = [f"\nOthers were in {plural(len(more), 'more place')}."]
    return "".join(lines)


def _ranks_first(process: Whereabouts) -> tuple[bool, int, str]:
    return process.rank is None, process.rank or 0, process.title


def _place(process: Whereabouts) -> str | None:
    if not process.answered:
        return "gave no answer, as when native code holds Python's lock."
    if process.ended:
        return "had left the train function."
    if not process.stacks:
        return None
    stacks = "\n and, in another thread:\n".join(dict.fromkeys(map(as_text, process.stacks)))
    return f"{'ran' if process.moved else 'waited'} in:\n{stacks}"


def _who(group: Sequence[Whereabouts]) -> str:
    ranks = [str(process.rank) for process in group if process.rank is not None]
    titles = Counter(
        process.title.removeprefix("ray::") for process in group if process.rank is None
    )
    names = [f"{plural(count, 'task')} of {title}" for title, count in titles.items()]
    if ranks:
        names.insert(0, f"{'Ranks' if len(ranks) > 1 else 'Rank'} {', '.join(ranks)}")
    return " and ".join(names)
