"""A meter that hears of a pass only once its phase is known, with the times that it had."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.cuts import Agree, RoundSteps
from pytest_raytrain.measure.events import TRAIN, FoundLoader, Observer, Pass
from pytest_raytrain.measure.ranks.meter import Meter, TimedBlock
from pytest_raytrain.measure.ranks.rank_log import RankLog, merged
from pytest_raytrain.measure.ranks.unmetered.phases import FoundPass, Phases
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings

CHOOSE = (
    "Wrap the batches that it trains on in metered(), as in metered(loader) or "
    'metered(zip(a, b)), or wrap the others in metered(loader, phase="val").'
)


class HeldMeter(Observer):
    """It gives each pass the `phase` and the `round_steps` that `metered` would have been given."""

    def __init__(
        self,
        phases: Phases,
        clock: Callable[[], float],
        on_round: Callable[..., object],
        timings: RayDataTimings,
        agree: Agree,
    ) -> None:
        """`on_round` gets each round's index, and `by_passes`. The caller is to hold a lock."""
        self._phases, self._on_round, self._steps = phases, on_round, RoundSteps(agree)
        # The meter hears of a pass too late to pause the timings for it.
        self._meter = Meter(clock, self._round_began, timings, pauses_timings=False)
        self._held: deque[tuple[FoundPass | None, Callable[[], object]]] = deque()
        self._passes: dict[Pass, tuple[FoundPass, Pass]] = {}
        """Each pass has a twin, which the meter gets."""
        self._trouble: str | None = None

    def batch_ready(self, pass_: Pass, batch: Any) -> None:
        # What a loader is shows only with its first batch, so its pass is followed from then on.
        if pass_.batches == 1 and not pass_.outer and (pass_.loader or pass_.phase != TRAIN):
            phase = None if pass_.loader else pass_.phase
            phased = FoundPass(pass_.loader or FoundLoader(""), phase)
            self._passes[pass_] = phased, Pass(mark=pass_.mark)
            self._hold(pass_, self._tell_of_pass)
        if pass_.loader and pass_ in self._passes:
            self._phases.drew(self._passes[pass_][0])
        self._hold(pass_, self._tell_of_batch)

    def step_done(self, pass_: Pass, seconds: float) -> None:
        self._hold(pass_, partial(self._meter.step_done, seconds=seconds))

    def pass_ended(self, pass_: Pass, *, ran_out: bool) -> None:
        self._hold(pass_, partial(self._meter.pass_ended, ran_out=ran_out))
        if pass_ in self._passes:
            self._passes.pop(pass_)[0].has_ended = True

    def block_began(self, block: TimedBlock) -> None:
        self._held.append((None, partial(self._meter.block_began, block)))
        self._release()

    def block_ended(self, block: TimedBlock) -> None:
        self._held.append((None, partial(self._meter.block_ended, block)))
        self._release()

    def stepped(self) -> None:
        self._phases.stepped()
        self._release()

    def finish(self) -> RankLog:
        self._phases.finish()
        self._release()
        return self._described(self._meter.finish, self._steps.by_passes, self._steps.warming)

    def so_far(self) -> Callable[[], RankLog]:
        steps = self._steps
        return partial(self._described, self._meter.so_far(), steps.by_passes, steps.warming)

    def _described(
        self, get_log: Callable[[], RankLog], by_passes: bool, warming: int | None
    ) -> RankLog:
        log, phases = get_log(), self._phases
        if by_passes:
            log.rounds[:warming] = [merged(log.rounds[:warming])]
        else:
            log.growing = warming or len(log.rounds)
        log.passes, log.trained_on = self._steps.passes, list(phases.trained_on)
        log.left_out = [loader for loader in phases.left_out if loader not in phases.trained_on]
        log.trouble = _cannot_tell(phases.doubt) if phases.doubt else self._trouble
        return log

    def _hold(self, pass_: Pass, hear: Callable[[Pass], None]) -> None:
        if pass_ not in self._passes:
            return
        phased, twin = self._passes[pass_]
        state = (pass_.asked, pass_.got, pass_.lag_s, pass_.rows, pass_.batches)

        def tell() -> None:
            assert phased.phase
            twin.phase = phased.phase
            twin.asked, twin.got, twin.lag_s, twin.rows, twin.batches = state
            if phased.phase == TRAIN and phased.loader.uncountable:
                self._trouble = phased.loader.uncountable
            try:
                hear(twin)
            except RaytrainError:
                self._trouble = _cannot_tell(f"Two passes over {phased.loader.description} overlap")

        self._held.append((phased, tell))
        self._release()

    def _release(self) -> None:
        """Tells the meter of the held events, up to the first whose pass has no phase yet."""
        while self._held:
            phased, tell = self._held[0]
            if phased and not phased.phase:
                return
            self._held.popleft()
            tell()

    def _tell_of_pass(self, twin: Pass) -> None:
        if twin.phase == TRAIN:
            twin.round_steps = self._steps.for_a_new_pass()
        self._meter.pass_began(twin)

    def _tell_of_batch(self, twin: Pass) -> None:
        if twin.phase == TRAIN:
            other_s = self._meter.other_s
            twin.round_steps = self._steps.for_a_batch(
                twin.step_ended - other_s, twin.got - other_s
            )
        self._meter.batch_ready(twin, batch=None)

    def _round_began(self, index: int) -> None:
        warming = self._steps.warming
        after_warm_up = 0 if warming is None else index + 1 - warming
        self._on_round(after_warm_up, by_passes=self._steps.by_passes)


def _cannot_tell(why: str) -> str:
    return f"Cannot tell which rows the train function trains on. {why}. {CHOOSE}"
