"""What the machine's readings say about a round. docs/explanation/gate.md has the method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import covariance, fmean, median, pvariance, variance

from pytest_raytrain.gate import stalls
from pytest_raytrain.gate.model import BENCHMARK, FIT, STREAM, UNDER_FAULTS, Reading, Round, Run

# A round is disturbed when neighbours and steal cost it more than this share of its time.
DISTURBED = 0.05
_ENOUGH_UNDISTURBED = 3
# Two readings that are this many cores apart, or less, are alike.
_ALIKE = 0.15
# Through caches and memory, a neighbour may slow a round by this factor beyond the time it takes.
_UNSEEN_COST = 1.5
# The largest correction for machine speed, in log units. What lies beyond only adds doubt.
CAP = 0.3
DOUBT_AT_CAP = 0.15
# What a machine does from round to round it also does from run to run, so the cap rises by this
# many standard deviations of its speed.
CAP_SWINGS = 2
# The spread between runs of unchanged code that only sleeps, in log units.
RUN_SPREAD = 0.01
# For each set of probes, best first: the log time of CPU-bound work for a unit of each one's log
# time, and what being CPU-bound still adds to the spread between runs after adjusting with them.
UNADJUSTED_SPREAD = 0.08
CALIBRATIONS: tuple[tuple[dict[str, float], float], ...] = (
    ({"jpeg": 1.25, "python": 0.3}, 0.012),
    ({"jpeg": 1.7}, 0.015),
    ({"python": 0.85}, 0.025),
    ({"inline": 0.85}, 0.15),
    ({}, UNADJUSTED_SPREAD),
)
# Those are an EPYC's. On a Xeon the probes move half as much again as the work, so on any other
# processor a stream's baseline may scale them down to this part. Ten rounds tend to scale too far.
_CALIBRATED_ON = "epyc"
_LEAST_FOLLOWING = 0.6
# The standard deviation of the speed that a second of probes gives, on a machine that holds still.
_PROBE_NOISE = 0.04
# The calibration counts as much as ten rounds whose speeds vary by 3%.
_PRIOR_MOVEMENT = 10 * 0.03**2
# A model's arithmetic and Ray's process starts follow the probes less closely than decoding does,
# and a fit's rounds all share its processes. For CPU-bound fits: what that adds to the spread
# between runs, and the part of the correction for speed that may be wrong.
FIT_SPREAD = 0.02
FIT_DOUBT = 0.5
# The part of the credit for neighbours and steal that may be wrong.
TAKEN_DOUBT = 0.5
# A plain benchmark that is too brief to be probed may fall wholly into a fast or a slow moment.
BRIEF_SPREAD = 0.5
# Where the speed swings from round to round, the probes also miss more of it from run to run: this
# part of its standard deviation.
UNSTEADY_PART = 0.4
# A stream is probed for 10 s or more without a gap, so they mostly miss only this part. That is
# enough to call it `ok`. A failure must be surer, and allows for the other.
STREAM_UNSTEADY_PART = 0.15
# The spread between runs of a start that keeps the CPU busy, as starting Ray's workers does.
START_SPREAD = 0.15


def _withheld(reading: Reading) -> float:
    """The cores that neighbours kept from us: no more than they used, or than we waited for."""
    return reading.others if reading.waited is None else min(reading.others, reading.waited)


def _wanted(reading: Reading) -> float:
    """Format 1 does not tell, so there we wanted every core."""
    return reading.cpus if reading.waited is None else reading.own + _withheld(reading)


def cores_wanted(reading: Reading) -> float:
    """Those that it kept busy, and those that neighbours and the hypervisor kept from it."""
    return (reading.own + _withheld(reading)) / max(0.05, 1 - reading.steal / reading.cpus)


def _withheld_part(reading: Reading) -> float:
    withheld = _withheld(reading)
    return min(withheld / _wanted(reading), 0.95) if withheld else 0.0


def cpu_share(reading: Reading) -> float:
    """How far the round's time depends on the CPU: 0 if it slept, 1 if it computed throughout."""
    left = max(reading.cpus - _withheld(reading) - reading.steal, 0.05 * reading.cpus)
    busiest = reading.busiest
    if reading.waited is not None:
        busiest /= 1 - _withheld_part(reading)
    # A thread that waits for CUDA spins, and so looks as if it computed.
    return min(1.0 - (reading.gpu or 0.0), max(reading.own / left, busiest))


def _taken(reading: Reading) -> float:
    """Log slowdown of CPU-bound work from the CPU time that went to someone else."""
    return -math.log(1 - min(_withheld_part(reading) + reading.steal / reading.cpus, 0.95))


def _lost_at_most(reading: Reading) -> float:
    """The part of a round's time. It cannot have lost more than its threads spent waiting."""
    return min(-math.expm1(-_taken(reading)), _withheld(reading) + reading.steal)


def is_disturbed(round_: Round) -> bool:
    """A round that has a partner always counts: a neighbour is as likely to meet that."""
    if (reading := round_.machine) is None or round_.pair is not None:
        return False
    # A stream is compared while it runs, and asks this a thousand times. Most rounds end here.
    if reading.others + reading.steal <= DISTURBED:
        return False
    return min(cpu_share(reading) * _taken(reading), _lost_at_most(reading)) > DISTURBED


def undisturbed(rounds: Sequence[Round]) -> list[Round]:
    """And those that met a neighbour only because they wanted more cores, as a checkpoint may.

    No round's time has a say in this, or a slower round could change which rounds count.
    """
    calm = [one for one in rounds if not is_disturbed(one)]
    if len(calm) == len(rounds) or not (readings := [one.machine for one in calm if one.machine]):
        return calm
    others, wanted = max(one.others for one in readings), max(map(_wanted, readings))
    return [
        one
        for one in rounds
        if not (one.machine and is_disturbed(one))
        or (one.machine.others <= others + _ALIKE and _wanted(one.machine) > wanted + _ALIKE)
    ]


def was_quiet(run: Run) -> bool:
    """Whether it has enough undisturbed rounds to go by them alone."""
    count = len(undisturbed(run.rounds))
    return count > 0 and count >= min(_ENOUGH_UNDISTURBED, len(run.rounds) - count)


def any_quiet(runs: Sequence[Run]) -> bool:
    return any(map(was_quiet, runs))


def counted_runs(runs: Sequence[Run]) -> list[Run]:
    """A disturbed run is repeated, and counts only if they all were."""
    return [run for run in runs if was_quiet(run)] or list(runs)


def counted(run: Run) -> list[Round]:
    """Slices cost both sides a few per cent, so they give the change and not the figures."""
    rounds = undisturbed(run.rounds) if was_quiet(run) else run.rounds
    return [one for one in rounds if not one.sliced] or rounds


def with_disturbed(run: Run, *, credited: bool = True) -> Run:
    """Every round counts, a disturbed one with only what its neighbour cannot explain.

    Leaving those out would hide stalls, since the longer a round, the likelier it is disturbed.
    """
    kept = counted(run)
    fastest = min(one.seconds / one.rows for one in kept)

    def alone(one: Round) -> Round:
        if one.machine is None or any(one is other for other in kept):
            return one
        seconds = one.seconds
        if credited:
            seconds *= (1 - _lost_at_most(one.machine)) / _UNSEEN_COST
        machine = one.machine.but(others=0.0, steal=0.0)
        return one.but(seconds=max(seconds, fastest * one.rows), machine=machine)

    return run.but(rounds=list(map(alone, run.rounds)))


def start_spread(runs: Sequence[Run]) -> float:
    """It follows the warm-up's use of the CPU, of which a stream's start is only half."""
    shares = [cpu_share(run.warm_up.machine) for run in runs if run.warm_up and run.warm_up.machine]
    return START_SPREAD * min(1.0, 2 * fmean(shares)) if shares else 0.0


def is_brief(runs: Sequence[Run]) -> bool:
    """Whether the machine was read, and most rounds ended before its speed could be."""
    readings = _readings(runs)
    return 2 * sum(bool(one.probes) for one in readings) < len(readings)


def with_probes(run: Run) -> Run:
    """Give the odd round that was too short to be probed its run's mean."""
    probed = [r.machine.probes for r in run.rounds if r.machine and r.machine.probes]
    if not len(run.rounds) / 2 <= len(probed) < len(run.rounds):
        return run
    usual = {name: fmean(one[name] for one in probed if name in one) for name in probed[0]}
    rounds = [
        r.but(machine=r.machine.but(probes=usual)) if r.machine and not r.machine.probes else r
        for r in run.rounds
    ]
    return run.but(rounds=rounds)


@dataclass(frozen=True)
class Adjustment:
    """Takes the machine out of both sides of one comparison."""

    share: float = 0.0
    slopes: dict[str, float] = field(default_factory=dict)
    taken_gain: float = 0.0
    """The part of the time taken by others that is credited."""
    net: float = 0.0
    """How much the machine alone slowed the new side, in log units, after the cap."""
    doubt: float = 0.0
    """By how much that may be wrong."""
    denied: float = 0.0
    """How much more a slower machine may explain. A failure must hold with that, too."""
    added_spread: float = 0.0
    """What the machine still adds to the spread between runs."""
    added_below: float | None = None
    """In its place at the interval's lower end."""

    @property
    def run_spreads(self) -> tuple[float, float]:
        """For the interval's lower end, and its upper."""
        below = self.added_spread if self.added_below is None else self.added_below
        return RUN_SPREAD + below, RUN_SPREAD + self.added_spread

    def slowdown(self, reading: Reading) -> float:
        """Log of how much the machine stretched a round, up to a constant."""
        return self.share * (_speed(reading, self.slopes) + self.taken_gain * _taken(reading))


def adjustment(
    before: Sequence[Run], now: Sequence[Run], kind: str | None = None, most_share: float = 1.0
) -> Adjustment:
    old, new = _readings(before), _readings(now)
    if not old or not new:
        return Adjustment()
    # The smaller share, so that code which has begun to burn CPU earns no credit for it.
    share = min(fmean(map(cpu_share, old)), fmean(map(cpu_share, new)), most_share)

    def shift(read: Callable[[Reading], float]) -> float:
        return share * (fmean(map(read, new)) - fmean(map(read, old)))

    slopes, cpu_spread = _calibration([*old, *new])
    whole_speed = shift(lambda reading: _speed(reading, slopes))
    if kind == STREAM and share and _CALIBRATED_ON not in (now[-1].processor or "").lower():
        follows = _follows(before, slopes, share)
        slopes = {name: follows * slope for name, slope in slopes.items()}
    speed, taken = shift(lambda reading: _speed(reading, slopes)), shift(_taken)
    speeds = [[_speed(reading, slopes) for reading in side] for side in (old, new)]
    swing = math.sqrt(fmean(map(pvariance, speeds)))
    stream_spread = share * max(cpu_spread, STREAM_UNSTEADY_PART * swing)
    cpu_spread, cap = max(cpu_spread, UNSTEADY_PART * swing), CAP + CAP_SWINGS * swing
    kept = min(abs(speed), cap)
    gain = kept / abs(speed) if speed else 1.0
    # The second witness. If others took CPU time from us, we used fewer cores; where we used as
    # many as before, the longer round is our own CPU time.
    cores = [fmean(one.own for one in side) + 0.01 for side in (old, new)]
    credit = median([0.0, taken, math.log(cores[0] / cores[1])])
    # Processes that work one after the other, as in Ray's start, use no more cores than work that
    # half waits, and yet depend wholly on the CPU.
    reach = max(1.0, min(*cores, 1.0, most_share) / share) if share else 1.0
    denied = max(0.0, reach * (whole_speed + credit) - (speed + credit))
    # Small corrections are the everyday drift. A large one may be our own load slowing the probes.
    doubt = DOUBT_AT_CAP * (kept / cap) ** 2 + (abs(speed) - kept) + TAKEN_DOUBT * abs(credit)
    if kind in (FIT, UNDER_FAULTS):
        doubt, cpu_spread = doubt + FIT_DOUBT * kept, cpu_spread + FIT_SPREAD
    if kind == BENCHMARK and not slopes and (is_brief(before) or is_brief(now)):
        cpu_spread = BRIEF_SPREAD
    return Adjustment(
        share=share,
        slopes={name: gain * slope for name, slope in slopes.items()},
        taken_gain=credit / taken if taken else 1.0,
        net=gain * speed + credit,
        doubt=doubt,
        denied=denied,
        added_spread=share * cpu_spread,
        added_below=stream_spread if kind == STREAM else None,
    )


def round_adjustment(
    old: Sequence[Reading], new: Sequence[Reading], between: Sequence[Reading] = ()
) -> Adjustment:
    """The whole calibration, with no cap: for rounds that are seconds apart, or a long series."""
    share = min(fmean(map(cpu_share, old)), fmean(map(cpu_share, new)))
    return Adjustment(share, _calibration([*old, *between, *new])[0], taken_gain=1.0)


def _follows(before: Sequence[Run], slopes: dict[str, float], share: float) -> float:
    """The part of the calibrated slopes that holds for this work on this processor.

    From the baseline's rounds alone, so that the new code has no say in its own correction.
    """
    agreed = moved = 0.0
    for run in before:
        rounds = [one for one in counted(run) if one.machine]
        stalled = stalls.places([one.seconds / one.rows for one in rounds])
        rounds = [one for place, one in enumerate(rounds) if place not in stalled]
        if len(rounds) < 2:
            continue
        speeds = [share * _speed(one.machine, slopes) for one in rounds if one.machine]
        times = [math.log(one.seconds / one.rows) for one in rounds]
        # A probe's own noise moves no round, and would make the work seem to follow it less.
        blur = fmean((share * _PROBE_NOISE) ** 2 / one.seconds for one in rounds)
        agreed += (len(rounds) - 1) * covariance(speeds, times)
        moved += (len(rounds) - 1) * (variance(speeds) - blur)
    follows = (agreed + _PRIOR_MOVEMENT) / (max(0.0, moved) + _PRIOR_MOVEMENT)
    return min(1.0, max(_LEAST_FOLLOWING, follows))


def _speed(reading: Reading, slopes: dict[str, float]) -> float:
    return sum(slope * math.log(reading.all_probes[name]) for name, slope in slopes.items())


def _readings(runs: Sequence[Run]) -> list[Reading]:
    return [round_.machine for run in runs for round_ in counted(run) if round_.machine]


def _calibration(readings: Sequence[Reading]) -> tuple[dict[str, float], float]:
    """Only probes that every round has in one version: a slower Pillow must not excuse itself."""
    shared = set.intersection(*(set(reading.all_probes) for reading in readings))
    names = {name.partition(" ")[0]: name for name in sorted(shared)}
    slopes, spread = next(one for one in CALIBRATIONS if one[0].keys() <= names.keys())
    return {names[kind]: slope for kind, slope in slopes.items()}, spread
