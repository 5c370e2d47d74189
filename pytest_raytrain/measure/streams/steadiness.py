"""Tells which of a stream's rounds were steady.

The warm-up lasts until the tasks at once and the rate have stopped changing. A level stretch does
not show that: one worker may give an even rate for half a minute while thirty others start. So a
change also counts as under way while Ray Data tells that it is due.

A look is the backlog of each of Ray Data's operators at a cut between two rounds. Each function
here takes a look before each of its rounds, and one after the last.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.stage_seconds import Backlog

# An actor that is not ready after this many times the stream's start is waiting for resources.
_STARTS_TO_JOIN = 1.5
# A figure has changed if it is this many times as high on one side of a cut as on the other.
_CHANGED = 1.15
# A queue that loses this many blocks, and this part of those that are taken from it, is draining.
_LEAST_BLOCKS, _LEAST_DRAIN = 3, 0.04

Backlogs = Mapping[str, Backlog]


def unsettled(
    rounds: Sequence[Round],
    looks: Sequence[Backlogs],
    *,
    start_s: float,
    timeout_s: float,
    horizon: int | None = None,
) -> int:
    """Counts the first rounds, in which the tasks at once or the rate had yet to settle.

    Once `horizon` rounds in a row were steady, what follows them changes nothing.
    """
    horizon = horizon or len(rounds)
    count = _until_all_work(rounds, looks, start_s, timeout_s, horizon)
    count += _until_level(rounds[count:][:horizon], looks[count:], start_s)
    return max(count, _until_drained(looks))


def _until_all_work(
    rounds: Sequence[Round],
    looks: Sequence[Backlogs],
    start_s: float,
    timeout_s: float,
    horizon: int,
) -> int:
    """Counts the rounds until the tasks and actors that Ray Data has added are all at work."""
    count, waited_s = 0, 0.0
    fullest: dict[str, Backlog] = {}
    for place, (round_, look) in enumerate(zip(rounds, looks, strict=False)):
        if place >= count + horizon:
            break
        for name, operator in look.items():
            if name not in fullest or operator.at_once > fullest[name].at_once:
                fullest[name], waited_s = operator, 0.0
        awaits_actors = any(operator.starting_actors for operator in look.values())
        # Only a task that raises the number at once needs a new worker. Others are merely long.
        awaits_tasks = any(operator.awaits_limits for operator in look.values()) or any(
            fullest[name].submitted in operator.overtaking
            for later in looks[place:]
            for name, operator in later.items()
            if name in fullest
        )
        if (awaits_actors and waited_s <= _STARTS_TO_JOIN * start_s) or (
            awaits_tasks and waited_s <= timeout_s
        ):
            count = place + 1
        waited_s += round_.seconds
    return count


def _until_level(rounds: Sequence[Round], looks: Sequence[Backlogs], start_s: float) -> int:
    """Counts the rounds before the last change of the rate that the start accounts for.

    Those were slower with fewer tasks at work, or faster with rows that the start had buffered.
    Any other change is the work's own, or the machine's, and its rounds count.
    """
    rates = [rate([round_]) for round_ in rounds]
    at_work = [
        _working_s(*ends) / round_.seconds
        for round_, ends in zip(rounds, pairwise(looks), strict=False)
    ]
    for count in range(len(rounds) - 2, 0, -1):
        steady = rate(rounds[count:])
        surplus_s = sum(round_.rows / steady - round_.seconds for round_ in rounds[:count])
        has_fallen = _is_above(rates[:count], rates[count:]) and surplus_s <= start_s
        has_risen = all(_is_above(values[count:], values[:count]) for values in (rates, at_work))
        if has_fallen or has_risen:
            return count
    return 0


def _working_s(start: Backlogs, end: Backlogs) -> float:
    earlier_s = sum(start[name].working_s for name in end if name in start)
    return sum(operator.working_s for operator in end.values()) - earlier_s


def _is_above(higher: Sequence[float], lower: Sequence[float]) -> bool:
    """Noise seldom keeps two stretches wholly apart, and ever more seldom as they grow."""
    return min(higher) > max(lower) and fmean(higher) > _CHANGED * fmean(lower)


def _until_drained(looks: Sequence[Backlogs]) -> int:
    """Counts the rounds that took more from an operator than it could make, which cannot last."""
    counts = [0]
    for name, first in looks[0].items():
        states = [look[name] for look in looks if name in look and not look[name].finished]
        least = min((look.waiting for look in states), default=first.waiting)
        count = next((place for place, look in enumerate(states) if look.waiting <= least + 1), 0)
        lost = first.waiting - least
        made = states[count].made - first.made if states else 0
        # An operator that makes little is being held back, and could keep up.
        if lost >= _LEAST_BLOCKS and _LEAST_DRAIN * made < lost < made:
            is_unspent = count == len(states) - 1 and least > _LEAST_BLOCKS
            counts.append(len(looks) - 1 if is_unspent else count)
    return max(counts)


def is_winding_down(rounds: Sequence[Round], looks: Sequence[Backlogs]) -> bool:
    """Returns whether the last round was fast because a once busy operator has finished."""
    if len(rounds) < 2 or rate(rounds[-1:]) < _CHANGED * rate(rounds[:-1]):
        return False
    for name in looks[0]:
        made = [look[name].made for look in looks[:-1] if name in look]
        worked = sum(later > earlier for earlier, later in pairwise(made))
        if 2 * worked >= len(rounds) and name in looks[-1] and looks[-1][name].finished:
            return True
    return False


def was_only_writing(start: Backlogs, end: Backlogs) -> bool:
    """Returns whether all of a job's operators but its last had finished as this round began."""
    earlier = list(start.values())[:-1]
    is_one_dataset = start.keys() == end.keys()
    return is_one_dataset and bool(earlier) and all(operator.finished for operator in earlier)
