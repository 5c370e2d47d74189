"""Where one long iteration is cut into rounds, and which of them were not steady. Pure."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from pytest_raytrain.model.figures import rate
from pytest_raytrain.model.measurement import Round
from pytest_raytrain.model.rules import SAVE_ROUNDS
from pytest_raytrain.model.stage_seconds import Backlog

LEAST_ROUND_S = 1.0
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
        *,
        may_hide_a_buffer: bool = False,
    ) -> None:
        """`making_s` is the start without its listing of files, where that is known."""
        # The longer that was, the more may have been buffered, and the later a worker may join.
        making_s = min(first_batch_s, making_s or first_batch_s)
        self._least_round_s = max(LEAST_ROUND_S, making_s / 2)
        self._least_s = max(LEAST_ROUND_S, making_s)
        if may_hide_a_buffer:
            self._least_s = max(self._least_s, min(_STARTS_TO_DRAIN * making_s, _LONGEST_DRAIN_S))
        self._began = self._first_batch_s = first_batch_s
        self._longest = self._longest_before = self._longest_ever = 0.0

    def cuts_before(self, arrived: float, waited: float) -> bool:
        """For each batch after the first. `arrived` counts from the start of the iteration."""
        self._longest = max(self._longest, waited)
        longest, lasted = max(self._longest, self._longest_before), arrived - self._began
        due = max(self._least_s, _WAITS * longest)
        # After a long wait the consumer has nothing in hand, as at the round's other end.
        suits = waited >= longest / 2 or longest <= _NEGLIGIBLE * lasted
        if lasted < (due if suits else 2 * due):
            return False
        # A long wait in the warm-up may be a late worker's start, which says nothing of blocks.
        self._longest_before = 0.0 if self._began == self._first_batch_s else self._longest
        self._longest_ever = max(self._longest_ever, self._longest)
        self._began, self._least_s, self._longest = arrived, self._least_round_s, 0.0
        return True

    def rows_needed(self, rows: int, seconds: float) -> float:
        """For a save, of a stream that ran out after so many."""
        # Rows that all came at once are one block, which took as long to make as the start.
        flowing_s = seconds - self._first_batch_s
        at_once = flowing_s < self._first_batch_s / 2
        block_s = seconds if at_once else max(self._longest, self._longest_ever)
        round_s = max(self._least_round_s, math.ceil(_WAITS) * block_s)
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
