"""What the machine's readings say about a round, and so which rounds count."""

import math
from collections.abc import Sequence

from pytest_raytrain.model.measurement import Reading, Round, Run

# A round that lost more than this share of its time to neighbours and steal is repeated. If it
# counted, the doubt about its correction would hide real drops.
_DISTURBED = 0.05
# With fewer undisturbed rounds all rounds count, or one lucky round would stand for a whole run.
ENOUGH_UNDISTURBED = 3


def _withheld(reading: Reading) -> float:
    """Returns the cores that neighbours kept from us.

    Those are no more than we waited for, or a neighbour on an idle core would excuse a drop.
    """
    return reading.others if reading.waited is None else min(reading.others, reading.waited)


def _withheld_part(reading: Reading) -> float:
    # Format 1 does not say how long we waited, so there we are taken to have wanted every core.
    wanted = reading.cpus if reading.waited is None else reading.own + _withheld(reading)
    return min(_withheld(reading) / wanted, 0.95) if wanted else 0.0


def cores_wanted(reading: Reading) -> float:
    """Returns the cores that the work would have kept busy without neighbours and steal."""
    return (reading.own + _withheld(reading)) / max(0.05, 1 - reading.steal / reading.cpus)


def cpu_share(reading: Reading) -> float:
    """Returns how far a round's time depends on the CPU: 0 if it slept, 1 if it only computed."""
    left = max(reading.cpus - _withheld(reading) - reading.steal, 0.05 * reading.cpus)
    # Without the busiest process, one thread on many cores would seem to sleep.
    busiest = reading.busiest
    if reading.waited is not None:
        busiest /= 1 - _withheld_part(reading)
    # A thread that waits for CUDA spins, and a slower CPU would excuse a drop on the GPU.
    return min(gpu_idle_share(reading), max(reading.own / left, busiest))


def gpu_idle_share(reading: Reading) -> float:
    """Returns the part of the round in which a GPU of ours was idle, or 1 without a GPU."""
    gpu = reading.gpu if reading.gpu_least is None else reading.gpu_least
    return 1.0 - (gpu or 0.0)


def contention(reading: Reading) -> float:
    """Returns the log slowdown of CPU-bound work from the CPU time that went to someone else."""
    return -math.log(1 - min(_withheld_part(reading) + reading.steal / reading.cpus, 0.95))


def lost_at_most(reading: Reading) -> float:
    """Returns the part of its time that a round may have lost, which its threads' waits bound."""
    return min(-math.expm1(-contention(reading)), _withheld(reading) + reading.steal)


def is_disturbed(round_: Round) -> bool:
    """Goes by the readings alone. If the round's time had a say, a slower one could drop out."""
    if (reading := round_.machine) is None:
        return False
    # Without both bounds, work that sleeps would lose all its rounds beside any busy program.
    return min(cpu_share(reading) * contention(reading), lost_at_most(reading)) > _DISTURBED


def undisturbed(rounds: Sequence[Round]) -> list[Round]:
    # A round that has a partner always counts, or the sides' figures would be of other moments.
    return [round_ for round_ in rounds if round_.pair is not None or not is_disturbed(round_)]


def was_quiet(run: Run) -> bool:
    """Returns whether the run has enough undisturbed rounds to go by them alone."""
    count = len(undisturbed(run.rounds))
    return count > 0 and count >= min(ENOUGH_UNDISTURBED, len(run.rounds) - count)


def any_quiet(runs: Sequence[Run]) -> bool:
    return any(map(was_quiet, runs))


def counted_runs(runs: Sequence[Run]) -> list[Run]:
    """Returns the quiet runs, or all if none was. A disturbed run is repeated."""
    return [run for run in runs if was_quiet(run)] or list(runs)


def counted(run: Run) -> list[Round]:
    """Returns the rounds that give a run's figures."""
    rounds = undisturbed(run.rounds) if was_quiet(run) else run.rounds
    # Slices cost both sides a few per cent, so they give the change and not the figures.
    return [round_ for round_ in rounds if not round_.sliced] or rounds


def readings_of(rounds: Sequence[Round]) -> list[Reading]:
    return [round_.machine for round_ in rounds if round_.machine]


def has_coarse_clocks(runs: Sequence[Run]) -> bool:
    return any(reading.coarse for run in runs for reading in readings_of(run.rounds))


def is_brief(runs: Sequence[Run]) -> bool:
    """Returns whether the machine was read, and most rounds ended before its speed could be."""
    readings = [reading for run in runs for reading in readings_of(counted(run))]
    return 2 * sum(bool(reading.probes) for reading in readings) < len(readings)
