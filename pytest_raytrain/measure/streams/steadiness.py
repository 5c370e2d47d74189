"""Tells which of a stream's rounds were not steady.

A look is the backlog of each of Ray Data's operators at a cut between two rounds.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.stage_seconds import Backlog

# An actor that is not ready after this many times the stream's start is waiting for resources.
_STARTS_TO_JOIN = 1.5
# Early rounds that are this much faster than the rest may have drained a buffer.
_FASTER = 1.15
# A queue that loses this many blocks, and this part of those that are taken from it, is draining.
_LEAST_BLOCKS, _LEAST_DRAIN = 3, 0.04

Backlogs = Mapping[str, Backlog]


def draining(rounds: Sequence[Round], first_batch_s: float) -> int:
    """Counts the first rounds that were fast only with rows that the start had buffered."""
    for count in range(len(rounds) - 2, 0, -1):
        early, rest = rounds[:count], rounds[count:]
        steady = rate(rest)
        surplus_s = sum(round_.rows / steady - round_.seconds for round_ in early)
        if (
            min(rate([round_]) for round_ in early) > max(rate([round_]) for round_ in rest)
            and rate(early) > _FASTER * steady
            and surplus_s <= first_batch_s
        ):
            return count
    return 0


def draining_a_queue(looks: Sequence[Backlogs]) -> int:
    """Counts the first rounds that took more from an operator than it could make.

    The first look is at the end of the warm-up, and each further one at the end of a round.
    """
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


def awaiting_actors(rounds: Sequence[Round], looks: Sequence[Backlogs], start_s: float) -> int:
    """Counts the first rounds that began while a pool was still growing.

    There is a look before each of the rounds.
    """
    most, waited_s = 0, 0.0
    for count, (round_, look) in enumerate(zip(rounds, looks, strict=False)):
        running = sum(operator.running_actors for operator in look.values())
        if running > most:
            most, waited_s = running, 0.0
        is_growing = any(operator.starting_actors for operator in look.values())
        if not is_growing or waited_s > _STARTS_TO_JOIN * start_s:
            return count
        waited_s += round_.seconds
    return len(rounds)


def is_winding_down(rounds: Sequence[Round], looks: Sequence[Backlogs]) -> bool:
    """Returns whether the last round was fast because a once busy operator has finished.

    There is a look before each of the rounds, and one after the last.
    """
    if len(rounds) < 2 or rate(rounds[-1:]) < _FASTER * rate(rounds[:-1]):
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
