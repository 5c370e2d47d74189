"""The sources of rounds: calls or passes, which make one run, and fits, which are a run each."""

import gc
import itertools
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.loop import Harness, Source, WorkLocation
from pytest_raytrain.measure.metrics import built_in, new_round, stored_samples
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.model.measurement import Round, Run, Samples
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.tracing import untraced
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting
from pytest_raytrain.ray_compat.datasets.sightings import sighting_datasets

Setup = Callable[[], object] | None
OneFit = Callable[[object, float, Harness, Instrument], RunRecord]
"""It fits a trainer, and is told how many seconds the trainer took to make."""


def passes(one_pass: Callable[[WorkLocation], TimedPass], setup: Setup) -> Source:
    def source(harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        def measured() -> tuple[TimedPass, Readings]:
            instruments.start()
            return one_pass(harness.location), instruments.stop()

        def take(name: str) -> tuple[Round, str | None, list[Sighting]]:
            with harness.own_metrics.of_a_round() as samples:
                if setup:
                    harness.within_deadline(f"{name}'s setup", setup)
                # The last round's datasets sit in reference cycles, and hold their objects.
                gc.collect()
                with sighting_datasets() as seen:
                    timed, readings = harness.within_deadline(name, measured, instruments.poll)
            return round_of(name, timed, readings, samples), timed.remark, seen.at_the_end

        warm_up = None if harness.once else take("The warm-up round")[0]
        rounds = []
        with harness.location.fresh_workers():
            for number in itertools.count(1):
                # The warm-up has given coverage the same lines.
                take_next = partial(take, f"Round {number}")
                round_, remark, sightings = take_next() if harness.once else untraced(take_next)
                rounds.append(round_)
                run = Run(rounds=rounds, warm_up=warm_up, guessed=remark)
                yield [RunRecord(run, built_in(run), sightings=sightings)]

    return source


def round_of(name: str, timed: TimedPass, readings: Readings, recorded: Samples) -> Round:
    return new_round(
        name,
        rows=timed.rows,
        seconds=timed.seconds,
        batches=timed.batches,
        samples=recorded | stored_samples({**timed.samples, **readings.samples}),
        readings=readings,
        ranks=[timed.stage_totals],
    )


def fits(make: Callable[[], object], one_fit: OneFit, setup: Setup) -> Source:
    def source(harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        def make_and_fit(number: int) -> RunRecord:
            start = monotonic()
            trainer = harness.within_deadline(f"Making the trainer of fit {number}", make)
            return one_fit(trainer, monotonic() - start, harness, instruments)

        records = []
        for number in itertools.count(1):
            if setup:
                harness.within_deadline(f"Fit {number}'s setup", setup)
            records.append(make_and_fit(number))
            yield records

    return source


def afresh_each_time(source: Source, *, never_pauses: bool) -> Source:
    """Makes each step a whole short run with a warm-up of its own, after which nothing runs."""

    def in_runs(harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        done: list[RunRecord] = []
        while True:
            with closing(source(harness, instruments)) as progress:
                for records in progress:
                    if records[-1].fit or len(records[-1].run.rounds) >= harness.min_rounds:
                        break
            if never_pauses:
                instruments.stop(0)
            done += records
            yield done

    return in_runs


def check_callable(fn: object, where: str) -> None:
    if not callable(fn):
        raise RaytrainError(
            f"{where} calls its argument itself, so it needs a function, "
            f"not a {type(fn).__name__}. Put `lambda:` in front."
        )
