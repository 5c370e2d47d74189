"""What the machine's readings say about a round. docs/gate.md has the method and its sources."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_raytrain.gate.model import Reading, Round, Run

# A round is disturbed when neighbours and steal cost it more than this share of its time.
DISTURBED = 0.05
# The largest correction for machine speed, in log units. What lies beyond only adds doubt.
CAP = 0.25
# How much of a correction may be wrong: our own load can slow the probes too.
SPEED_DOUBT = 0.5
# Log time of CPU-bound work for each unit of log probe time, best probe first.
SLOPES = {"jpeg": 1.0, "python": 1.0}


def cpu_share(reading: Reading) -> float:
    """How far the round's time depends on the CPU: 0 if it slept, 1 if it computed throughout."""
    left = max(reading.cpus - reading.others - reading.steal, 0.05 * reading.cpus)
    return min(1.0, max(reading.own / left, reading.busiest))


def _taken(reading: Reading) -> float:
    """Log slowdown of CPU-bound work from the CPU time that went to someone else."""
    return -math.log(1 - min((reading.others + reading.steal) / reading.cpus, 0.95))


def is_disturbed(round_: Round) -> bool:
    reading = round_.machine
    return reading is not None and cpu_share(reading) * _taken(reading) > DISTURBED


def calm(rounds: Sequence[Round]) -> list[Round]:
    return [round_ for round_ in rounds if not is_disturbed(round_)]


def counted(run: Run) -> list[Round]:
    """The undisturbed rounds, or all of them where the machine was never quiet."""
    return calm(run.rounds) or run.rounds


@dataclass(frozen=True)
class Adjustment:
    """Takes the machine out of both sides of one comparison."""

    share: float = 0.0
    probe: str | None = None
    centre: float = 0.0
    """The baseline's mean log probe time."""
    net: float = 0.0
    """How much the machine alone slowed the new side, in log units, after the cap."""
    doubt: float = 0.0
    """By how much that may be wrong."""

    def speed(self, reading: Reading) -> float:
        if self.probe is None:
            return 0.0
        slope = SLOPES[self.probe.split()[0]]
        return self.share * slope * (math.log(reading.probes[self.probe]) - self.centre)

    def slowdown(self, reading: Reading | None) -> float:
        """Log of how much longer the machine made this round than the baseline's usual one."""
        if reading is None:
            return 0.0
        return _capped(self.speed(reading)) + self.share * _taken(reading)


def adjustment(before: Sequence[Run], now: Sequence[Run]) -> Adjustment:
    old, new = _readings(before), _readings(now)
    if not old or not new:
        return Adjustment()
    # The smaller share, so that code which has begun to burn CPU earns no credit for it.
    share = min(fmean(map(cpu_share, old)), fmean(map(cpu_share, new)))
    probe = _common_probe([*old, *new])
    centre = fmean(math.log(reading.probes[probe]) for reading in old) if probe else 0.0
    fit = Adjustment(share, probe, centre)
    speed = fmean(map(fit.speed, new))
    taken = share * (fmean(map(_taken, new)) - fmean(map(_taken, old)))
    return Adjustment(
        share,
        probe,
        centre,
        net=fmean(map(fit.slowdown, new)) - fmean(map(fit.slowdown, old)),
        doubt=SPEED_DOUBT * abs(_capped(speed)) + abs(speed - _capped(speed)) + abs(taken),
    )


def _capped(value: float) -> float:
    return max(-CAP, min(CAP, value))


def _readings(runs: Sequence[Run]) -> list[Reading]:
    return [round_.machine for run in runs for round_ in counted(run) if round_.machine]


def _common_probe(readings: Sequence[Reading]) -> str | None:
    """The best probe that every round has in one version: a slower Pillow must not excuse itself."""
    shared = set.intersection(*(set(reading.probes) for reading in readings))
    return next((name for kind in SLOPES for name in shared if name.split()[:1] == [kind]), None)
