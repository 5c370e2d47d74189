"""Whether a run's memory keeps growing."""

from itertools import accumulate, pairwise
from statistics import median

from pytest_raytrain.model.figures import lasted_s
from pytest_raytrain.model.measurement import Run

# Python's allocators and Ray's own records make memory creep up by less than this in a run.
LEAST_GROWTH_BYTES = 16e6
_LEAST_ROUNDS = 4


def growth_bytes_per_s(run: Run) -> float | None:
    """The median slope between rounds half a run apart, which a spike does not move.

    None for fewer than two readings.
    """
    points = list(zip(*_readings(run), strict=True))
    apart = zip(points, points[len(points) // 2 :], strict=False)
    slopes = [(more - held) / (end - start) for (start, held), (end, more) in apart if end > start]
    return median(slopes) if slopes else None


def keeps_growing(run: Run) -> bool:
    """A cache that fills levels off, and a worker that starts is one step. A leak is neither."""
    _, held = _readings(run)
    if len(held) < _LEAST_ROUNDS:
        return False
    quarters = [median(held[n * len(held) // 4 : (n + 1) * len(held) // 4]) for n in range(4)]
    gains = [later - earlier for earlier, later in pairwise(quarters)]
    return held[-1] - held[0] > LEAST_GROWTH_BYTES and min(gains) > sum(gains) / 8 > 0


def seconds_read(run: Run) -> float:
    return max(_readings(run)[0], default=0.0)


def _readings(run: Run) -> tuple[list[float], list[int]]:
    """The seconds from the first round's start to each round's end, and the bytes held in it."""
    read = [(round_, round_.machine) for round_ in run.rounds if round_.machine]
    times = accumulate(lasted_s(round_) for round_, _ in read)
    known = [(time, machine.memory) for time, (_, machine) in zip(times, read, strict=True)]
    return [time for time, held in known if held], [held for _, held in known if held]
