"""Whether a rate that is being watched has settled, so that more of the run would add nothing."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# The last two thirds of the time must have rates this close, or a ramp-up would pass for steady.
_CLOSE = 0.1
# Rows come a block at a time, and with fewer arrivals two rates could agree by chance.
_LEAST_ARRIVALS = 3


class Total(NamedTuple):
    seconds: float
    rows: float


def settled_from(totals: Sequence[Total], least_s: float) -> int | None:
    """Returns the index from which the rate was steady. The totals begin with the first rows."""
    # Only a total that has just risen says when rows arrived.
    risen = [at for at, (last, now) in enumerate(pairwise(totals), 1) if now.rows > last.rows]
    if not risen or (span_s := totals[risen[-1]].seconds - totals[0].seconds) < least_s:
        return None
    times = [totals[at].seconds - totals[0].seconds for at in risen]
    cuts = [bisect_left(times, span_s / 3), bisect_left(times, 2 * span_s / 3), len(risen) - 1]
    if any(end - start < _LEAST_ARRIVALS for start, end in pairwise(cuts)):
        return None
    earlier, later = (
        (end.rows - start.rows) / (end.seconds - start.seconds)
        for start, end in pairwise(totals[risen[cut]] for cut in cuts)
    )
    return risen[cuts[0]] if abs(later / earlier - 1) <= _CLOSE else None
