"""The stretches of one long iteration as a source of rounds."""

import itertools
import logging
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.loop import Harness, Source
from pytest_raytrain.measure.metrics import SECONDS, built_in
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.measure.sources import Setup, round_of
from pytest_raytrain.measure.streams.cuts import draining
from pytest_raytrain.measure.streams.timing import Stretch, Stretches
from pytest_raytrain.model.measurement import FIRST_BATCH, Round, Run
from pytest_raytrain.text import plural

_LOG = logging.getLogger(__name__)
_LEAST_ROUNDS = 3
_DRAINS_IN_TURNS = 5


def stream(iterate: Callable[[], Stretches], setup: Setup) -> Source:
    def source(harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        def next_stretch() -> tuple[Stretch, Readings]:
            next(stretches)
            # Reading takes a while, in which the producers would run ahead of a paused consumer.
            readings = reader.submit(instruments.restart)
            stretch = next(stretches)
            assert stretch
            return stretch, readings.result()

        if setup:
            harness.within_deadline("The stream's setup", setup)
        instruments.start()
        cut: list[Round] = []
        taken: list[Round] = []
        with ExitStack() as cleanup:
            reader, stretches = ThreadPoolExecutor(1), harness.location.stream(iterate)
            cleanup.callback(reader.shutdown, wait=False)
            cleanup.callback(harness.within_deadline, "Closing the stream", stretches.close)
            for number in itertools.count():
                name = f"Round {len(taken)} of the stream" if number else "The start of the stream"
                with harness.own_metrics.of_a_round() as own:
                    stretch, readings = harness.within_deadline(
                        name, next_stretch, instruments.poll
                    )
                if stretch.rows_needed and not harness.once:
                    _ran_out(taken, stretch.timed.rows, stretch.rows_needed)
                    return
                cut.append(round_of(name, stretch.timed, readings, own))
                # Afresh each time, since two slow rounds make any before them look drained.
                taken = _settled(cut, in_turns=harness.rounds_ended is not None)
                if number or harness.once:
                    yield [_record(taken)]

    return source


def _settled(cut: list[Round], *, in_turns: bool) -> list[Round]:
    """The warm-up, which takes in the rounds that drained a buffer, and then the others."""
    first, *rounds = cut
    # Later, a neighbour who arrives would cost a comparison all the pairs that it had.
    looked_at = rounds[:_DRAINS_IN_TURNS] if in_turns else rounds
    count = draining(looked_at, first.samples[FIRST_BATCH][0])
    early = [first, *rounds[:count]]
    totals = {
        name: sum(getattr(one, name) for one in early) for name in ("rows", "seconds", "batches")
    }
    return [first.but(**totals), *rounds[count:]]


def _record(taken: list[Round]) -> RunRecord:
    first, *rounds = taken
    if not rounds:
        run = Run(rounds=[first])
        return RunRecord(run, built_in(run))
    run = Run(rounds=rounds, warm_up=first, samples={FIRST_BATCH: first.samples[FIRST_BATCH]})
    # Not adjusted, as no counted round holds it.
    return RunRecord(run, built_in(run) | {FIRST_BATCH: SECONDS})


def _ran_out(taken: list[Round], last_rows: int, needed: int) -> None:
    rounds, rows = max(0, len(taken) - 1), last_rows + sum(one.rows for one in taken)
    ended = f"The stream ended after {plural(rows, 'row')}"
    advice = f"It needs about {float(f'{needed:.2g}'):,.0f} rows, and may be endless."
    if rounds < _LEAST_ROUNDS:
        raise RaytrainError(
            f"{ended}, too early to be steady: that gave {plural(rounds, 'round')} after its "
            f"warm-up, and a verdict takes {_LEAST_ROUNDS}. {advice} "
            "To measure a whole pass with its start, use throughput.ingest."
        )
    _LOG.warning("%s and %s rounds, before the gate had enough. %s", ended, rounds, advice)
