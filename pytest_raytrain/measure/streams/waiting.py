"""Says what a stretch of a stream waits for, and ends one whose rows cannot come in time.

Ray Data keeps the CPUs for a task of each operator, from the first on. Where they do not go round,
a later operator gets none until the first has finished, or until full queues leave all others idle.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.datasets.activity import Activity
from pytest_raytrain.text import duration, plural

# The operators' pace is the best of two spans or more, each of at least this length.
_SPAN_S = 10
# They may yet get this much faster, as they do when the machine gets quieter.
_SPEED_UP = 1.5

Pipeline = Sequence[Activity]


class _Look(NamedTuple):
    at: float
    first: Activity
    feeder: Activity
    starved: Activity


class Wait:
    def __init__(self, look: Callable[[], Sequence[Pipeline]], harness: Harness, noun: str) -> None:
        self._look, self._harness, self._noun = look, harness, noun
        self._deadline = monotonic() + harness.timeout_s
        self._looks: list[_Look] = []

    def show(self) -> None:
        if self._harness.show_wait and (text := _doings(self._look())):
            self._harness.show_wait(text)

    def why_hopeless(self) -> str | None:
        """Returns the reason to stop waiting for rows, if there is one."""
        if not (holders := _up_to_the_starved(self._look())):
            self._looks = []
            return None
        self._note(_Look(monotonic(), holders[0], holders[-2], holders[-1]))
        left_s, soonest_s = self._deadline - monotonic(), _soonest_s(self._looks)
        is_hopeless = soonest_s / _SPEED_UP > left_s and self._harness.location.has_fixed_nodes()
        return self._remedy(holders, soonest_s) if is_hopeless or left_s <= 0 else None

    def _note(self, now: _Look) -> None:
        """Ends a span only once it has shown the pace of both the first operator and the feeder."""
        last = self._looks[-1] if self._looks else now
        is_the_same_wait = (
            last.first.label == now.first.label and last.starved.submitted == now.starved.submitted
        )
        if not (self._looks and is_the_same_wait):
            self._looks, last = [now], now
        has_moved = (
            now.first.queued < last.first.queued and now.starved.queued > last.starved.queued
        )
        if has_moved and now.at - last.at >= _SPAN_S:
            self._looks.append(now)

    def _remedy(self, operators: Pipeline, soonest_s: float) -> str:
        resource = str(operators[-1].lacks)
        wait = f", and at this pace for {duration(soonest_s)} more" if soonest_s else ""
        return (
            f"The {self._noun} cannot give its next rows by the deadline of "
            f"{self._harness.timeout_s:g} s: {_starvation(operators)}{wait}.\n"
            f"Make room for a task of each operator at once: give one of those a lower "
            f"num_{resource.lower()}s, which may be 0, or use a cluster with more {resource}s."
        )


def _up_to_the_starved(pipelines: Sequence[Pipeline]) -> Pipeline:
    """Returns the operators up to one that every row must pass, and that Ray Data does not run."""
    if len(pipelines) != 1 or not all(step.takes_all_of_one_input for step in pipelines[0]):
        return []
    for place, operator in enumerate(pipelines[0]):
        if operator.starting_actors:  # The pace so far says nothing of what is to come.
            return []
        if operator.lacks:
            has_rows_to_come = any(
                later.tasks or later.queued for later in pipelines[0][place + 1 :]
            )
            return pipelines[0][: place + 1] if place and not has_rows_to_come else []
    return []


def _soonest_s(looks: Sequence[_Look]) -> float:
    """Returns how long the starved operator must wait at the best pace so far, or 0 if unknown."""
    if len(looks) < 3:
        return 0.0
    last, times = looks[-1], []
    for start, end in pairwise(looks):
        span_s = end.at - start.at
        times.append(span_s * last.first.queued / (start.first.queued - end.first.queued))
        if start.feeder.store_room > end.feeder.store_room:
            taken = start.feeder.store_room - end.feeder.store_room
            times.append(span_s * last.feeder.store_room / taken)
    return max(0.0, last.at + min(times) - monotonic())


def _doings(pipelines: Sequence[Pipeline]) -> str:
    """Those that wait come first, since a terminal shows only the start of the line."""
    waiting, running = [], []
    for pipeline in pipelines:
        for place, operator in enumerate(pipeline):
            if operator.lacks:
                waiting.append(_starvation(pipeline[: place + 1]))
            elif operator.starting_actors:
                actors = plural(operator.starting_actors, "actor")
                waiting.append(f"{operator.label} waits for {actors} to start")
            elif operator.tasks:
                running.append(f"{operator.label} has {plural(operator.tasks, 'task')} under way")
    return "; ".join(waiting + running)


def _starvation(operators: Pipeline) -> str:
    *earlier, starved = operators
    resource = str(starved.lacks)
    held = [
        f"{operator.label} holds {operator.least[resource]:g}"
        for operator in earlier
        if operator.least[resource]
    ]
    wait = f"{starved.label} waits for a {resource}"
    return f"{wait} while {' and '.join(held)}" if held else wait
