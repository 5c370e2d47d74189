"""Where one long iteration is cut into rounds, and which of them were not steady. Pure."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.rules import SAVE_ROUNDS
from pytest_raytrain.model.stage_seconds import Backlog

LEAST_ROUND_S = 1.0
# After its first batch, a pipeline settles for as long as it took to start, and at most this long.
# Ray Data needs only the shorter time or a block's, as its queues and actors show if it needs more.
_FILLING_S, _MOST_FILLING_S = 2.0, 10.0
# Workers that began together are ready within this part of their start.
_LATE_PART = 0.1
# An actor that is not ready after this many times the stream's start is waiting for resources.
_STARTS_TO_JOIN = 1.5
# A round lasts this many of its longest waits, and so holds two blocks or more.
_WAITS = 1.5
# A cut in the wrong place moves a round's time by one wait at most. This part of it is no harm.
_NEGLIGIBLE = 0.01
# Early rounds that are this much faster than the rest may have drained a buffer.
_FASTER = 1.15
# A queue that loses this many blocks, and this part of those that are taken from it, is draining.
_LEAST_BLOCKS, _LEAST_DRAIN = 3, 0.04
# A buffer that cannot be seen holds at most what the start made. After this many times the start,
# it adds a tenth to the rate at most.
_STARTS_TO_DRAIN, _LONGEST_DRAIN_S = 10, 60

Backlogs = Mapping[str, Backlog]


class Cutter:
    """Rows come a block at a time, so a round runs from the arrival of one block to another's."""

    def __init__(
        self,
        first_batch_s: float,
        making_s: float | None = None,
        block_s: float = 0.0,
        *,
        may_hide_a_buffer: bool = False,
    ) -> None:
        """Ray Data tells `making_s`, the start without its listing of files, and `block_s`."""
        filling_s = min(max(_FILLING_S, block_s) if making_s else math.inf, _MOST_FILLING_S)
        making_s = min(first_batch_s, making_s or first_batch_s)
        self._least_s = max(LEAST_ROUND_S, min(making_s, filling_s), _LATE_PART * making_s)
        if may_hide_a_buffer:
            self._least_s = max(self._least_s, min(_STARTS_TO_DRAIN * making_s, _LONGEST_DRAIN_S))
        self._began = self._first_batch_s = self._last_long_wait_at = first_batch_s
        self._longest = self._second_longest = self._longest_before = self._longest_ever = 0.0
        self._between_long_waits_s = 0.0

    def cuts_before(self, arrived: float, waited: float) -> bool:
        """For each batch after the first. `arrived` counts from the start of the iteration."""
        self._second_longest = max(self._second_longest, min(self._longest, waited))
        self._longest = max(self._longest, waited)
        longest, lasted = max(self._longest, self._longest_before), arrived - self._began
        due, is_long = max(self._least_s, _WAITS * longest), waited >= longest / 2
        if is_long:
            self._between_long_waits_s = arrived - self._last_long_wait_at
            self._last_long_wait_at = arrived
        # After a long wait the consumer has nothing in hand, as at the round's other end.
        suits = is_long or longest <= _NEGLIGIBLE * lasted
        if lasted < (due if suits else 2 * max(due, self._between_long_waits_s)):
            return False
        # One long wait in the warm-up may be a late worker's start, which says nothing of blocks.
        was_warm_up = self._began == self._first_batch_s
        self._longest_before = self._second_longest if was_warm_up else self._longest
        self._longest_ever = max(self._longest_ever, self._longest)
        self._began, self._least_s = arrived, LEAST_ROUND_S
        self._longest = self._second_longest = 0.0
        return True

    def follow_blocks(self, block_s: float) -> None:
        """After a cut. A consumer that is nearly as slow as the producer waits once a block."""
        self._least_s = max(LEAST_ROUND_S, block_s / 2)

    def rows_needed(self, rows: int, seconds: float) -> float:
        """For a save, of a stream that ran out after so many."""
        # Rows that all came at once are one block, which took as long to make as the start.
        flowing_s = seconds - self._first_batch_s
        at_once = flowing_s < self._first_batch_s / 2
        block_s = seconds if at_once else max(self._longest, self._longest_ever)
        round_s = max(LEAST_ROUND_S, math.ceil(_WAITS) * block_s)
        # Four more, for the warm-up, the unfinished last round and a faster day.
        return (SAVE_ROUNDS + 4) * round_s * rows / max(seconds if at_once else flowing_s, 1e-6)


def draining(rounds: Sequence[Round], first_batch_s: float) -> int:
    """How many of the first rounds were fast only with rows that the start had buffered."""
    for count in range(len(rounds) - 2, 0, -1):
        early, rest = rounds[:count], rounds[count:]
        steady = rate(rest)
        surplus_s = sum(one.rows / steady - one.seconds for one in early)
        if (
            min(rate([one]) for one in early) > max(rate([one]) for one in rest)
            and rate(early) > _FASTER * steady
            and surplus_s <= first_batch_s
        ):
            return count
    return 0


def draining_a_queue(looks: Sequence[Backlogs]) -> int:
    """How many of the first rounds took more from an operator than it could make.

    The first look is at the end of the warm-up, and each further one at the end of a round.
    """
    counts = [0]
    for name, first in looks[0].items():
        own = [look[name] for look in looks if name in look and not look[name].finished]
        least = min((look.waiting for look in own), default=first.waiting)
        count = next((place for place, look in enumerate(own) if look.waiting <= least + 1), 0)
        lost = first.waiting - least
        made = own[count].made - first.made if own else 0
        # One that makes little is being held back, and could keep up.
        if lost >= _LEAST_BLOCKS and _LEAST_DRAIN * made < lost < made:
            is_unspent = count == len(own) - 1 and least > _LEAST_BLOCKS
            counts.append(len(looks) - 1 if is_unspent else count)
    return max(counts)


def awaiting_actors(rounds: Sequence[Round], looks: Sequence[Backlogs], start_s: float) -> int:
    """How many of the first rounds began while a pool was still growing.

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
    """Whether the last round was fast because an operator that worked in the others has finished.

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
    """Whether all of a job's operators but its last had finished before this round began."""
    earlier = list(start.values())[:-1]
    is_one_dataset = start.keys() == end.keys()
    return is_one_dataset and bool(earlier) and all(operator.finished for operator in earlier)
