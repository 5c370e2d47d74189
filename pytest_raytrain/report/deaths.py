"""The deaths of workers in words."""

from pytest_raytrain.model.deaths import deaths_in
from pytest_raytrain.model.measurement import (
    ACTOR_RESTARTS,
    CRASHES,
    MEMORY_KILLS,
    UNDER_FAULTS,
    Measurement,
)
from pytest_raytrain.text import plural


def what_happened(metric: str, count: int) -> str:
    return {
        MEMORY_KILLS: f"Ray killed {plural(count, 'worker')} for lack of memory",
        CRASHES: f"{plural(count, 'worker')} crashed",
        ACTOR_RESTARTS: f"Ray restarted an actor {plural(count, 'time')}",
    }[metric]


def failure_line(metric: str, count: int) -> str:
    return (
        f"{what_happened(metric, count)}, and never in the baseline. Ray runs the lost work again, "
        f'which costs time. To allow that, gate it: metrics={{"{metric}": Gate(max={count})}}.'
    )


def advice(now: Measurement) -> str | None:
    if now.kind == UNDER_FAULTS:
        return None
    found = [f"{what_happened(name, n)} ({name})" for name, n in deaths_in(now).items() if n]
    return "; ".join(found) or None
