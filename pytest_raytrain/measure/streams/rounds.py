"""Makes a source of rounds of the stretches of one long iteration."""

import itertools
import logging
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.cuts import LEAST_ROUND_S
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.loop import Harness, Source
from pytest_raytrain.measure.metrics import SECONDS, built_in
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.measure.sources import Setup, round_of
from pytest_raytrain.measure.streams.steadiness import (
    Backlogs,
    is_winding_down,
    unsettled,
    was_only_writing,
)
from pytest_raytrain.measure.streams.timing import Stretch, Stretches
from pytest_raytrain.measure.streams.waiting import Wait
from pytest_raytrain.model.measurement import FIRST_BATCH, Round, Run
from pytest_raytrain.model.rules import SAVE_ROUNDS
from pytest_raytrain.process.tracing import untraced
from pytest_raytrain.ray_compat.datasets.activity import Activities
from pytest_raytrain.ray_compat.datasets.observer import listening
from pytest_raytrain.ray_compat.datasets.sightings import sighting_datasets
from pytest_raytrain.text import duration, plural

_LOG = logging.getLogger(__name__)
_LEAST_ROUNDS = 3
# Without this, a neighbour who arrives later would cost a comparison all the pairs that it had.
_HORIZON_IN_TURNS = 5
# The four more are for the warm-up, the unfinished last round and a faster day.
_ROUNDS_TO_ADVISE = SAVE_ROUNDS + 4


@dataclass(frozen=True)
class Flow:
    """What differs between a stream of batches and a steady job."""

    noun: str
    start: str
    """This names the metric for the time until its first rows."""
    alternative: str
    """This is the advice for one that is too short."""
    has_consumer: bool
    guessed: str | None = None


BATCHES = Flow(
    noun="stream",
    start=FIRST_BATCH,
    alternative="To measure a whole pass with its start, use throughput.ingest.",
    has_consumer=True,
)


def stream(iterate: Callable[[], Stretches], setup: Setup, flow: Flow = BATCHES) -> Source:
    def source(harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        def next_stretch() -> tuple[Stretch, Readings]:
            next(stretches)
            # Reading takes a while, in which the producers would run ahead of a paused consumer.
            readings = reader.submit(instruments.restart)
            stretch = next(stretches)
            assert stretch
            return stretch, readings.result()

        def poll(wait: Wait) -> str | None:
            instruments.poll()
            if not taken[1:]:
                wait.show()
            return wait.why_hopeless()

        if setup:
            harness.within_deadline(f"The {flow.noun}'s setup", setup)
        instruments.start()
        cut: list[Round] = []
        taken: list[Round] = []
        seen: list[Stretch] = []
        with ExitStack() as cleanup:
            sightings = cleanup.enter_context(sighting_datasets()).at_the_end
            cleanup.enter_context(listening(activities := Activities()))
            reader = ThreadPoolExecutor(1)
            stretches = harness.location.stream(iterate) if flow.has_consumer else iterate()
            cleanup.callback(reader.shutdown, wait=False)
            cleanup.callback(harness.within_deadline, f"Closing the {flow.noun}", stretches.close)
            for number in itertools.count():
                name = (f"Round {len(taken)}" if number else "The start") + f" of the {flow.noun}"
                wait = Wait(activities.of_each_dataset, harness, flow.noun)
                take = partial(harness.within_deadline, name, next_stretch, partial(poll, wait))
                with harness.own_metrics.of_a_round() as recorded:
                    stretch, readings = untraced(take, in_this_thread=number > 0)
                if number == 0:
                    cleanup.enter_context(harness.fresh_workers())
                seen.append(stretch)
                had_rows = any(earlier.timed.rows for earlier in seen)
                if stretch.ran_out and had_rows and not harness.once:
                    _ran_out(taken, seen, harness.unit, flow, "ended")
                    return
                cut.append(round_of(name, stretch.timed, readings, recorded))
                looks = [earlier.backlogs for earlier in seen]
                if is_winding_down([*taken[1:], cut[-1]], looks[-len(taken) - 1 :]):
                    _ran_out(taken, seen, harness.unit, flow, "ran out of input")
                    return
                if number and not flow.has_consumer and was_only_writing(*looks[-2:]):
                    _ran_out(taken, seen, harness.unit, flow, "had only its write left")
                    return
                # This is decided afresh, as two slow rounds make any before them look drained.
                taken = _settled(cut, looks, flow, harness)
                if taken[1:] or harness.once:
                    yield [
                        replace(
                            _record(taken, flow), sightings=sightings, counts=seen[0].timed.counts
                        )
                    ]

    return source


def _settled(cut: list[Round], looks: list[Backlogs], flow: Flow, harness: Harness) -> list[Round]:
    """Returns the warm-up, which takes in the rounds that were not steady yet, and the others."""
    first, *rounds = cut
    count = unsettled(
        rounds,
        looks,
        start_s=first.samples[flow.start][0],
        timeout_s=harness.timeout_s,
        horizon=_HORIZON_IN_TURNS if harness.rounds_ended else None,
    )
    early = [first, *rounds[:count]]
    warm_up = first.but(
        rows=sum(round_.rows for round_ in early),
        seconds=sum(round_.seconds for round_ in early),
        batches=sum(round_.batches or 0 for round_ in early) or None,
    )
    return [warm_up, *rounds[count:]]


def _record(taken: list[Round], flow: Flow) -> RunRecord:
    first, *rounds = taken
    if not rounds:
        run = Run(rounds=[first])
        return RunRecord(run, built_in(run))
    start = {flow.start: first.samples[flow.start]}
    run = Run(rounds=rounds, warm_up=first, samples=start, guessed=flow.guessed)
    # The start is not adjusted for the machine's speed, as no counted round holds it.
    return RunRecord(run, built_in(run) | {flow.start: SECONDS})


def _ran_out(taken: list[Round], seen: list[Stretch], unit: str, flow: Flow, how: str) -> None:
    rounds, rows = max(0, len(taken) - 1), sum(stretch.timed.rows for stretch in seen)
    seconds = sum(stretch.timed.seconds for stretch in seen)
    pause_s = max(stretch.longest_wait_s for stretch in seen)
    needed = _rows_needed(rows, seconds, seen[0].timed.samples[flow.start], pause_s)
    # Its warm-up, or its rounds, may have been longer than the estimate takes them to be.
    needed = max(needed, rows * max(1.5, min(4.0, _ROUNDS_TO_ADVISE / (rounds + 2))))
    ended = f"The {flow.noun} {how} after {rows:,} {unit}"
    advice = f"It needs about {float(f'{needed:.2g}'):,.0f} {unit}, and may be endless."
    if not flow.has_consumer and pause_s > seconds / 2:
        advice = (
            f"Most of its time was one pause of {duration(pause_s)} between writes. Either it "
            "needs more and smaller blocks, or Ray Data held the write back, as it does when "
            "actors leave too few CPUs for a task of each other operator."
        )
    if rounds < _LEAST_ROUNDS:
        raise RaytrainError(
            f"{ended}, too early to be steady: that gave {plural(rounds, 'round')} after its "
            f"warm-up, and a verdict takes {_LEAST_ROUNDS}. {advice} {flow.alternative}"
        )
    _LOG.warning("%s and %s rounds, before the gate had enough. %s", ended, rounds, advice)


def _rows_needed(rows: int, seconds: float, start_s: float, block_s: float) -> float:
    """Estimates the rows that a save takes, from a stream that ran out after `rows`."""
    flowing_s = seconds - start_s
    if flowing_s < start_s / 2:
        # Rows that all came at once are one block, which took as long to make as the start.
        flowing_s = block_s = seconds
    round_s = max(LEAST_ROUND_S, 2 * block_s)
    return _ROUNDS_TO_ADVISE * round_s * rows / max(flowing_s, 1e-6)
