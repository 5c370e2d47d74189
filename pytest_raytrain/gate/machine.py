"""How much of a difference between two sets of rounds the machine explains."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean, median, pvariance

from pytest_raytrain.model.measurement import Measurement, Reading, Round
from pytest_raytrain.model.readings import contention, cpu_share, gpu_idle_share

# Even unchanged code that only sleeps varies by this much between runs, in log units. Without it,
# enough rounds would make any difference between two runs certain.
RUN_SPREAD = 0.01
# CPU-bound work adds this where no probe tells the machine's speed, or a slow minute would fail it.
UNPROBED_SPREAD = 0.08
# Each set of probes has the slopes by which the log time of CPU-bound work follows theirs, and the
# spread between runs that is left. The first set that both sides have is used.
_PROBE_SETS: tuple[tuple[dict[str, float], float], ...] = (
    # Only a plain benchmark has the inline probe. Its tight loop follows the interpreter's speed,
    # and the decoder's would fail unchanged ones.
    ({"inline": 0.5, "python": 0.5}, 0.04),
    ({"jpeg": 1.1, "python": 0.25}, 0.012),
    # Without these, nothing would be corrected after an upgrade of Python or of Pillow, or in a
    # benchmark that is too brief for the sampler.
    ({"jpeg": 1.5}, 0.015),
    ({"python": 0.75}, 0.025),
    ({"inline": 0.75}, 0.15),
    ({}, UNPROBED_SPREAD),
)
# This part of the correction for speed, and of that for neighbours, may be wrong either way.
# Without them, unchanged work that follows the readings more or less closely than most would fail.
_SPEED_DOUBT, _CONTENTION_DOUBT = 0.3, 0.5
# The probes miss this part of the speed's swing, which would fail tests on a restless machine.
_UNSTEADY_PART = 0.3
# A drop of this much as measured is `regressed`, or code that also slows the probes would pass.
HALF = 0.5
# Through caches, memory and a core's other hardware thread, a neighbour may slow a round by this
# factor beyond the time that it takes. No reading shows that.
UNSEEN_COST = 1.5


@dataclass(frozen=True, kw_only=True)
class Correction:
    """Takes the machine out of both sides of one comparison. All figures are in log units."""

    cpu_share: float = 0.0
    slopes: dict[str, float] = field(default_factory=dict)
    """How far the work follows each probe, by the probe's name."""
    usual_speed: float = 0.0
    credited: float = 0.0
    """The part of the readings' contention that is believed."""
    slowdown: float = 0.0
    """How much the machine alone slowed the new side."""
    doubt: float = 0.0
    """By how much `slowdown` may be wrong either way."""
    may_explain: float = 0.0
    """How much more the machine may have slowed the new side. It is negative for a faster one."""
    reach: float = 0.0
    """The largest change that the machine and its other programs could give to the same code."""
    run_spread: float = RUN_SPREAD

    def stretch(self, reading: Reading | None) -> float:
        """Returns how much the machine stretched one round, against the baseline's usual speed."""
        if reading is None:
            return 0.0
        # The odd round that was too short to be probed is taken to have had the usual speed.
        (speed,) = _speeds([reading], self.slopes) or [self.usual_speed]
        return self.cpu_share * (speed - self.usual_speed + self.credited * contention(reading))


def correction(
    before: Sequence[Reading],
    now: Sequence[Reading],
    *,
    most_share: float = 1.0,
    may_only_wait: bool = False,
) -> Correction:
    """Compares the machine's readings on two sides.

    `most_share` bounds how far the work can depend on the CPU, whatever the readings say. With
    `may_only_wait`, it may not depend on the CPU at all, and a verdict must also hold as measured.
    """
    if not before or not now:
        return Correction()
    sides = (before, now)
    # The smaller share counts, or code that has begun to burn CPU would earn credit for it.
    share = min(most_share, *(fmean(map(cpu_share, side)) for side in sides))
    slopes, probed_spread = _common_probes(before, now)
    speeds = [_speeds(side, slopes) for side in sides]
    slower = fmean(speeds[1]) - fmean(speeds[0])
    taken = share * (fmean(map(contention, now)) - fmean(map(contention, before)))
    # A neighbour is credited only as far as we used fewer cores. Otherwise it would excuse more
    # work in a thread that kept its core.
    cores = [geometric_mean([reading.own + 0.01 for reading in side]) for side in sides]
    credit = median([0.0, taken, math.log(cores[0] / cores[1])])
    slowdown = share * slower + credit
    # Processes that work one after the other, as in Ray's start, look like work that half waits,
    # and yet depend wholly on the CPU. Without this share, a slower machine would fail them.
    gpu_idle = [fmean(map(gpu_idle_share, side)) for side in sides]
    unseen_share = max(0.0, min(*cores, *gpu_idle, most_share) - share)
    # A GPU that a stranger or a waiting rank may keep busy can still be what sets the pace, and a
    # faster CPU would then fail unchanged work.
    gpu = max(fmean(reading.gpu or 0.0 for reading in side) for side in sides)
    doubtful_share = max(_SPEED_DOUBT * share, share - (1 - gpu))
    doubt = doubtful_share * abs(slower) + _CONTENTION_DOUBT * abs(credit)
    # A thread that waits for a GPU spins, so only the GPU's utilisation tells it from CPU work.
    if may_only_wait or any(reading.gpu_unread for reading in (*before, *now)):
        doubt = max(doubt, abs(slowdown))
    swing = math.sqrt(fmean(map(pvariance, speeds)))
    neighbours = max(fmean(map(_most_cost_of_neighbours, side)) for side in sides)
    # Without a probe, a slow minute cannot be told from slower work.
    unknown_speed = 0.0 if slopes else -math.log(HALF)
    return Correction(
        cpu_share=share,
        slopes=slopes,
        usual_speed=fmean(speeds[0]),
        credited=credit / taken if taken else 1.0,
        slowdown=slowdown,
        doubt=doubt,
        may_explain=unseen_share * slower,
        reach=abs(slowdown) + share * (neighbours + unknown_speed),
        run_spread=RUN_SPREAD + share * max(probed_spread, _UNSTEADY_PART * swing),
    )


def without_probe_versions(measurement: Measurement) -> Measurement:
    """Returns the measurement with each probe named by its kind alone."""

    def by_kind(probes: dict[str, float]) -> dict[str, float]:
        return {_kind(name): seconds for name, seconds in probes.items()}

    def renamed(round_: Round) -> Round:
        if (reading := round_.machine) is None:
            return round_
        probes, inline = by_kind(reading.probes), by_kind(reading.inline or {})
        return round_.but(machine=reading.but(probes=probes, inline=inline))

    runs = [run.but(rounds=list(map(renamed, run.rounds))) for run in measurement.runs]
    return measurement.but(runs=runs)


def _kind(probe: str) -> str:
    return probe.partition(" ")[0]


def _most_cost_of_neighbours(reading: Reading) -> float:
    return contention(reading) + min(1.0, reading.others) * math.log(UNSEEN_COST)


def _speeds(readings: Sequence[Reading], slopes: dict[str, float]) -> list[float]:
    """Returns the log time of CPU-bound work for each reading that has all those probes."""
    return [
        sum(slope * math.log(probes[name]) for name, slope in slopes.items())
        for probes in (reading.all_probes for reading in readings)
        if slopes.keys() <= probes.keys()
    ]


def _common_probes(*sides: Sequence[Reading]) -> tuple[dict[str, float], float]:
    """Returns the best set of probes that most rounds of each side have.

    A probe's name holds its version, or a slower Pillow would excuse itself.
    """
    usual = []
    for side in sides:
        counts = Counter(name for reading in side for name in reading.all_probes)
        usual.append({name for name, count in counts.items() if 2 * count > len(side)})
    names = {_kind(name): name for name in set.intersection(*usual)}
    slopes, spread = next(probes for probes in _PROBE_SETS if probes[0].keys() <= names.keys())
    return {names[kind]: slope for kind, slope in slopes.items()}, spread
