"""How much of a difference between two sets of rounds the machine explains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, geometric_mean, median, pvariance

from pytest_raytrain.model.measurement import Reading
from pytest_raytrain.model.readings import contention, cpu_share, gpu_idle_share

# The spread between runs of unchanged code that only sleeps, in log units.
RUN_SPREAD = 0.01
# What depending on the CPU adds to that where no probe can tell the machine's speed.
UNPROBED_SPREAD = 0.08
# For each set of probes, the best first: how much the log time of CPU-bound work moves with each
# probe's log time, and the spread between runs that is left after allowing for them.
_PROBE_SETS: tuple[tuple[dict[str, float], float], ...] = (
    # Only a plain benchmark has the inline probe. Its tight loop follows the interpreter's speed.
    ({"inline": 0.5, "python": 0.5}, 0.04),
    ({"jpeg": 1.1, "python": 0.25}, 0.012),
    ({"jpeg": 1.5}, 0.015),
    ({"python": 0.75}, 0.025),
    ({"inline": 0.75}, 0.15),
    ({}, UNPROBED_SPREAD),
)
# How far work follows the probes depends on the work and the processor, so this part of the
# correction for speed may be wrong either way. So may this part of the credit for neighbours.
_SPEED_DOUBT, _CONTENTION_DOUBT = 0.3, 0.5
# Where the speed swings between rounds, the probes miss this part of that swing between runs.
_UNSTEADY_PART = 0.3


@dataclass(frozen=True)
class Correction:
    """Takes the machine out of both sides of one comparison. All figures are in log units."""

    cpu_share: float = 0.0
    slopes: dict[str, float] = field(default_factory=dict)
    """By the name of each probe."""
    usual_speed: float = 0.0
    credited: float = 0.0
    """The part of the readings' contention that is believed."""
    slowdown: float = 0.0
    """How much the machine alone slowed the new side."""
    doubt: float = 0.0
    """By how much that may be wrong."""
    may_explain: float = 0.0
    """How much more the machine may have slowed the new side, which is negative if it was faster.

    Every verdict must hold with that, too.
    """
    run_spread: float = RUN_SPREAD

    def stretch(self, reading: Reading | None) -> float:
        """How much the machine stretched one round, against the baseline's usual speed."""
        if reading is None:
            return 0.0
        # The odd round that was too short to be probed is taken to have had the usual speed.
        speed = _speed(reading, self.slopes) - self.usual_speed if self._probed(reading) else 0.0
        return self.cpu_share * (speed + self.credited * contention(reading))

    def _probed(self, reading: Reading) -> bool:
        return self.slopes.keys() <= reading.all_probes.keys()


def correction(
    before: Sequence[Reading], now: Sequence[Reading], most_share: float = 1.0
) -> Correction:
    """`most_share` bounds how far the work can depend on the CPU, whatever the readings say."""
    if not before or not now:
        return Correction()
    sides = (before, now)
    # The smaller share counts, so that code which has begun to burn CPU earns no credit for it.
    share = min(most_share, *(fmean(map(cpu_share, side)) for side in sides))
    slopes, probed_spread = _slopes(before, now)
    speeds = [
        [_speed(reading, slopes) for reading in side if slopes.keys() <= reading.all_probes.keys()]
        for side in sides
    ]
    slower = fmean(speeds[1]) - fmean(speeds[0])
    taken = share * (fmean(map(contention, now)) - fmean(map(contention, before)))
    # If others took CPU time from us, we used fewer cores. Where we used as many as before, the
    # longer round is our own doing.
    cores = [geometric_mean([reading.own + 0.01 for reading in side]) for side in sides]
    credit = median([0.0, taken, math.log(cores[0] / cores[1])])
    # Processes that work one after the other, as in Ray's start, use no more cores than work that
    # half waits, and yet depend wholly on the CPU, unless a GPU sets the pace.
    gpu_idle = [fmean(map(gpu_idle_share, side)) for side in sides]
    unseen_share = max(0.0, min(*cores, *gpu_idle, most_share) - share)
    # What only the busiest GPU shows may be a stranger's work, or a wait for a starved rank.
    gpu = max(fmean(reading.gpu or 0.0 for reading in side) for side in sides)
    doubtful_share = max(_SPEED_DOUBT * share, share - (1 - gpu))
    swing = math.sqrt(fmean(map(pvariance, speeds)))
    found = Correction(
        cpu_share=share,
        slopes=slopes,
        usual_speed=fmean(speeds[0]),
        credited=credit / taken if taken else 1.0,
        slowdown=share * slower + credit,
        doubt=doubtful_share * abs(slower) + _CONTENTION_DOUBT * abs(credit),
        may_explain=unseen_share * slower,
        run_spread=RUN_SPREAD + share * max(probed_spread, _UNSTEADY_PART * swing),
    )
    # A thread that waits for a GPU spins, so only the GPU's utilisation tells it from CPU work.
    return in_doubt(found) if any(reading.gpu_unread for reading in (*before, *now)) else found


def in_doubt(found: Correction) -> Correction:
    """For work that may not depend on the CPU at all, a verdict must also hold as measured."""
    return replace(found, doubt=max(found.doubt, abs(found.slowdown)))


def _speed(reading: Reading, slopes: dict[str, float]) -> float:
    return sum(slope * math.log(reading.all_probes[name]) for name, slope in slopes.items())


def _slopes(*sides: Sequence[Reading]) -> tuple[dict[str, float], float]:
    """Both sides must have a probe in one version, or a slower Pillow would excuse itself."""
    usual = [
        {
            name
            for name in {name for reading in side for name in reading.all_probes}
            if 2 * sum(name in reading.all_probes for reading in side) > len(side)
        }
        for side in sides
    ]
    names = {name.partition(" ")[0]: name for name in set.intersection(*usual)}
    slopes, spread = next(probes for probes in _PROBE_SETS if probes[0].keys() <= names.keys())
    return {names[kind]: slope for kind, slope in slopes.items()}, spread
