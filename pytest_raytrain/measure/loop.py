"""The one measuring loop: a source yields rounds, beside instruments, until there are enough."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.measure.counting.work import Counts, StoreTraffic
from pytest_raytrain.measure.instruments import Instrument, Instruments, Readings
from pytest_raytrain.measure.instruments.probe import LocalProbe
from pytest_raytrain.measure.instruments.profiler import Collector
from pytest_raytrain.measure.metrics import BUILT_IN, stored_samples
from pytest_raytrain.measure.own_metrics import OwnMetrics
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.process.stacks.collector import StackCollector
from pytest_raytrain.process.stacks.hangs import LONGER
from pytest_raytrain.process.watchdog import Check, deadline, watch

T = TypeVar("T")


class WorkLocation:
    """The work runs in this process, unless a cluster or a script overrides these methods."""

    def instruments(self) -> list[Instrument]:
        return [LocalProbe()]

    def prepare_workers(self) -> bool:
        """Returns whether they are forks, which start sooner and hold less memory."""
        return False

    def fresh_workers(self) -> AbstractContextManager[None]:
        """Within the block, a worker's start takes its real time, as it must in a counted round."""
        return nullcontext()

    def collector(self) -> Collector:
        """Returns the collector of the samples for a profile."""
        return StackCollector(own=True)

    def consume(self, work: Callable[[], TimedPass]) -> TimedPass:
        return work()

    def stream(self, work: Callable[[], Generator[T]]) -> Generator[T]:
        return work()

    def at_home(self, file: str) -> str:
        """Returns the project's own file for one that the work has used, which may be a copy."""
        return file

    def deaths(self) -> Mapping[str, int]:
        """Returns each metric's total of deaths so far, or nothing where that cannot be told."""
        return {}

    def has_fixed_nodes(self) -> bool:
        """Returns whether it is known that no node will join."""
        return False

    def why_overdue(self) -> str:
        """Returns the text that follows the news of a missed deadline."""
        return LONGER


@dataclass(frozen=True, kw_only=True)
class Harness:
    """What a source measures with."""

    timeout_s: float
    give_up: Callable[[str], None] | None = None
    """This is called for work that is past its deadline and cannot be interrupted."""
    location: WorkLocation = field(default_factory=WorkLocation)
    instruments: Sequence[Instrument] = ()
    """These are read besides the location's instruments."""
    own_metrics: OwnMetrics = field(default_factory=OwnMetrics)
    rounds_ended: Callable[[int, Readings], Readings] | None = None
    """This labels rounds with their pair as they end, also in the midst of a fit."""
    show_wait: Callable[[str], None] | None = None
    """Another thread tells this what a stream's warm-up waits for."""
    min_rounds: int = 1
    """A fit must have given this many rounds before it may be ended."""
    unit: str = "rows"
    once: bool = False
    """If this is set, the work is done a single time, without a warm-up."""
    counts: Literal["in the warm-up", "apart"] | None = None
    """This says when a pass is counted. A pass `apart` follows a warm-up whose time is gated."""
    counts_again: Callable[[Counts], bool] = lambda _: False
    """Given the counts of a first pass, this says whether a second is to give them instead."""
    store_traffic: Callable[[], StoreTraffic | None] = lambda: None

    def doubts(self, first_pass: TimedPass) -> bool:
        """A first pass also fills caches, unless an earlier test happens to have filled them."""
        return bool(first_pass.counts and self.counts_again(first_pass.counts))

    def fresh_workers(self) -> AbstractContextManager[None]:
        """Work that is done once is not timed, so its workers may start as soon as they can."""
        return nullcontext() if self.once else self.location.fresh_workers()

    def within_deadline(self, name: str, work: Callable[[], T], poll: Check = lambda: None) -> T:
        overdue = deadline(self.timeout_s, name, self.location.why_overdue)
        with watch(lambda: poll() or overdue(), self.give_up):
            done = work()
        return done


Source = Callable[[Harness, Instrument], Generator[list[RunRecord]]]
"""After each round, or each fit, a source yields all its runs so far."""


def take_rounds(
    source: Source,
    harness: Harness,
    enough: Callable[[list[RunRecord]], bool],
    only: Instrument | None = None,
) -> list[RunRecord]:
    """If `only` is given, it is read in place of the usual instruments."""
    chosen = [only] if only else [*harness.instruments, *harness.location.instruments()]
    if harness.once and harness.counts:
        chosen = []
    instruments = Instruments(chosen, harness.rounds_ended)
    deaths_before = harness.location.deaths()
    with closing(instruments), closing(source(harness, instruments)) as progress:
        for records in progress:
            if harness.once or enough(records):
                break
        # Closing the source ends its workers, which is no death of the work's own.
        deaths = harness.location.deaths()
    counts = {name: deaths[name] - deaths_before[name] for name in deaths if name in deaths_before}
    return [*records[:-1], with_samples(records[-1], counts)]


def with_samples(record: RunRecord, values: Mapping[str, float]) -> RunRecord:
    run = record.run.but(samples=record.run.samples | stored_samples(values))
    metrics = record.metrics | {name: BUILT_IN[name] for name in values}
    return replace(record, run=run, metrics=metrics)
