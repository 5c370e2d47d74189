"""What the machine's readings say about a round, and so which rounds count."""

import math
from collections.abc import Sequence

from pytest_raytrain.model.measurement import Reading, Round, Run

# A round is disturbed when neighbours and steal cost it more than this share of its time.
DISTURBED = 0.05
_ENOUGH_UNDISTURBED = 3


def _withheld(reading: Reading) -> float:
    """Neighbours kept no more cores from us than they used, or than we waited for."""
    return reading.others if reading.waited is None else min(reading.others, reading.waited)


def _withheld_part(reading: Reading) -> float:
    # Format 1 does not say how long we waited, so there we are taken to have wanted every core.
    wanted = reading.cpus if reading.waited is None else reading.own + _withheld(reading)
    return min(_withheld(reading) / wanted, 0.95) if wanted else 0.0


def cores_wanted(reading: Reading) -> float:
    """The cores that the work kept busy, or would have without neighbours and the hypervisor."""
    return (reading.own + _withheld(reading)) / max(0.05, 1 - reading.steal / reading.cpus)


def cpu_share(reading: Reading) -> float:
    """How far the round's time depends on the CPU: 0 if it slept, 1 if it computed throughout."""
    left = max(reading.cpus - _withheld(reading) - reading.steal, 0.05 * reading.cpus)
    busiest = reading.busiest
    if reading.waited is not None:
        busiest /= 1 - _withheld_part(reading)
    # A thread that waits for CUDA spins, and so looks as if it computed.
    return min(gpu_idle_share(reading), max(reading.own / left, busiest))


def gpu_idle_share(reading: Reading) -> float:
    """The part of the round in which a GPU of ours was idle. Without a GPU, that is all of it."""
    gpu = reading.gpu if reading.gpu_least is None else reading.gpu_least
    return 1.0 - (gpu or 0.0)


def contention(reading: Reading) -> float:
    """The log slowdown of CPU-bound work from the CPU time that went to someone else."""
    return -math.log(1 - min(_withheld_part(reading) + reading.steal / reading.cpus, 0.95))


def lost_at_most(reading: Reading) -> float:
    """A round cannot have lost a larger part of its time than its threads spent waiting."""
    return min(-math.expm1(-contention(reading)), _withheld(reading) + reading.steal)


def is_disturbed(round_: Round) -> bool:
    """The round's own time has no say in this, or a slower round could stop counting."""
    reading = round_.machine
    if reading is None or reading.others + reading.steal <= DISTURBED:
        return False
    return min(cpu_share(reading) * contention(reading), lost_at_most(reading)) > DISTURBED


def undisturbed(rounds: Sequence[Round]) -> list[Round]:
    """A round that has a partner always counts, since a neighbour is as likely to meet that."""
    return [round_ for round_ in rounds if round_.pair is not None or not is_disturbed(round_)]


def was_quiet(run: Run) -> bool:
    """Whether the run has enough undisturbed rounds to go by them alone."""
    count = len(undisturbed(run.rounds))
    return count > 0 and count >= min(_ENOUGH_UNDISTURBED, len(run.rounds) - count)


def any_quiet(runs: Sequence[Run]) -> bool:
    return any(map(was_quiet, runs))


def counted_runs(runs: Sequence[Run]) -> list[Run]:
    """A disturbed run is repeated, and counts only if they all were disturbed."""
    return [run for run in runs if was_quiet(run)] or list(runs)


def counted(run: Run) -> list[Round]:
    """Slices cost both sides a few per cent, so they give the change and not the figures."""
    rounds = undisturbed(run.rounds) if was_quiet(run) else run.rounds
    return [round_ for round_ in rounds if not round_.sliced] or rounds


def readings_of(rounds: Sequence[Round]) -> list[Reading]:
    return [round_.machine for round_ in rounds if round_.machine]


def has_coarse_clocks(runs: Sequence[Run]) -> bool:
    return any(reading.coarse for run in runs for reading in readings_of(run.rounds))


def is_brief(runs: Sequence[Run]) -> bool:
    """Whether the machine was read, and most rounds ended before its speed could be."""
    readings = [reading for run in runs for reading in readings_of(counted(run))]
    return 2 * sum(bool(reading.probes) for reading in readings) < len(readings)
