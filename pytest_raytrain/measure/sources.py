"""The sources of rounds: calls or passes, which make one run, and fits, which are a run each."""

import gc
import itertools
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.measure.counting.work import Counts, counted_pass, of_the_store
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.loop import Harness, Source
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


def passes(
    one_pass: Callable[[], TimedPass], setup: Setup, *, draws_batches: bool = False
) -> Source:
    """A pass that `draws_batches` runs where the consumer of batches belongs, as on a GPU."""

    def source(harness: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
        def run(work: Callable[[], TimedPass]) -> TimedPass:
            return harness.location.consume(work) if draws_batches else work()

        def measured(work: Callable[[], TimedPass]) -> tuple[TimedPass, Readings]:
            instruments.start()
            return work(), instruments.stop()

        def take(name: str, *, counts: bool = False) -> tuple[Round, TimedPass, list[Sighting]]:
            work = partial(run, partial(counted_pass, one_pass) if counts else one_pass)
            if counts:
                work = partial(_with_store_counts, work, harness)
            with harness.own_metrics.of_a_round() as samples:
                if setup:
                    harness.within_deadline(f"{name}'s setup", setup)
                # The last round's datasets sit in reference cycles, and hold their objects.
                gc.collect()
                with sighting_datasets() as seen:
                    timed, readings = harness.within_deadline(
                        name, partial(measured, work), instruments.poll
                    )
            return round_of(name, timed, readings, samples), timed, seen.at_the_end

        if harness.once:
            round_, timed, sightings = take("Round 1", counts=bool(harness.counts))
            if harness.doubts(timed):
                round_, timed, sightings = take("Round 2", counts=True)
            yield [_record([round_], None, timed, sightings, timed.counts)]
            return
        warm_up, counted, _ = take("The warm-up round", counts=harness.counts == "in the warm-up")
        if harness.counts == "apart" or harness.doubts(counted):
            counted = take("The round that counts the work", counts=True)[1]
        rounds = []
        with harness.fresh_workers():
            for number in itertools.count(1):
                # The warm-up has given coverage the same lines.
                round_, timed, sightings = untraced(partial(take, f"Round {number}"))
                rounds.append(round_)
                yield [_record(rounds, warm_up, timed, sightings, counted.counts)]

    return source


def _record(
    rounds: list[Round],
    warm_up: Round | None,
    last: TimedPass,
    sightings: list[Sighting],
    counts: Counts | None,
) -> RunRecord:
    run = Run(rounds=rounds, warm_up=warm_up, guessed=last.remark)
    return RunRecord(run, built_in(run), sightings=sightings, counts=counts)


def _with_store_counts(counted: Callable[[], TimedPass], harness: Harness) -> TimedPass:
    before, timed, after = harness.store_traffic(), counted(), harness.store_traffic()
    if not (before and after and timed.rows) or timed.has_read_ahead:
        return timed
    return replace(timed, counts=(timed.counts or {}) | of_the_store(before, after, timed.rows))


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
            f"not a {type(fn).__name__.lstrip('_')}. Put `lambda:` in front."
        )
