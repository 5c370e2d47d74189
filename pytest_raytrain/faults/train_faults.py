"""The object behind the `train_faults` fixture."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults import cost, ledger
from pytest_raytrain.faults.injecting import FaultTarget, fit_under
from pytest_raytrain.faults.observer import ids_in
from pytest_raytrain.faults.plan import (
    ERROR_RATE,
    ERRORS,
    SLOWDOWN,
    Fault,
    Schedule,
    check_whole,
    faults_of,
)
from pytest_raytrain.faults.recovery import Recovery, figures, has_wrong_rows, run_of
from pytest_raytrain.measure import sources
from pytest_raytrain.measure.fits.monitor import FitMonitor
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.measured_test import MeasuredTest
from pytest_raytrain.measure.metrics import built_in, stored_samples
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.measure.sources import check_callable
from pytest_raytrain.model.measurement import UNDER_FAULTS
from pytest_raytrain.train.wrapping import train_function


class TrainFaults:
    """Ask for faults, then `run` a trainer. A step counts one rank's train batches, from 0."""

    def __init__(self, target: FaultTarget, test: MeasuredTest | None) -> None:
        """The recovery is gated if there is a `test`."""
        self._target = target
        self._test = test
        self._asked: list[Fault | Schedule] = []

    def raise_error(
        self, step: int, rank: int = 0, *, times: int = 1, error: Exception | None = None
    ) -> None:
        """Raise an exception out of the rank's `metered` loop."""
        self._add(Fault("raise_error", step, rank, error=error), times)

    def kill_worker(self, step: int, rank: int = 0, *, times: int = 1) -> None:
        """SIGKILL the rank's process."""
        self._add(Fault("kill_worker", step, rank), times)

    def kill_node(self, step: int, *, times: int = 1) -> None:
        """SIGKILL all of a worker's node. On a local cluster a new node then joins."""
        self._add(Fault("kill_node", step), times)

    def preempt(self, step: int, *, seconds: float, times: int = 1) -> None:
        """Drain a worker's node with `seconds` of notice, and then do as `kill_node` does."""
        self._add(Fault("preempt", step, seconds=seconds), times)

    def lose_node(self, step: int) -> None:
        """As `kill_node`, but none replaces it. For an elastic trainer."""
        self._add(Fault("lose_node", step))

    def add_node(self, step: int) -> None:
        """A new node joins. For an elastic trainer that has room to grow."""
        self._add(Fault("add_node", step))

    def kill_during_checkpoint(self, step: int, rank: int = 0, *, times: int = 1) -> None:
        """SIGKILL the rank halfway through storing its first checkpoint of `step` steps or more."""
        self._add(Fault("kill_during_checkpoint", step, rank), times)

    def kill_data_task(self, step: int, *, times: int = 1) -> None:
        """SIGKILL the process of the next Ray Data task that makes a block of the train data."""
        self._add(Fault("kill_data_task", step), times)

    def straggle(self, step: int, rank: int = 0, *, seconds: float, steps: int = 1) -> None:
        """Hold the rank up for `seconds` before each of `steps` steps."""
        self._add(Fault("straggle", step, rank, seconds=seconds, steps=steps))

    def s3_outage(self, step: int, *, seconds: float) -> None:
        """From its next request, the store answers nothing for `seconds`."""
        self._add(Fault("s3_outage", step, seconds=seconds))

    def s3_slowdown(self, step: int, *, seconds: float, factor: float = SLOWDOWN) -> None:
        """From its next request, the store runs `factor` times slower for `seconds`."""
        self._add(Fault("s3_slowdown", step, seconds=seconds, factor=factor))

    def s3_errors(
        self,
        step: int,
        *,
        seconds: float,
        rate: float = ERROR_RATE,
        seed: int = 0,
        errors: Sequence[str] = ERRORS,
    ) -> None:
        """For `seconds` from its next request, `proxied_s3_store` fails that share of requests."""
        self._add(Fault("s3_errors", step, seconds=seconds, rate=rate, seed=seed, errors=errors))

    def at_random(
        self,
        count: int,
        *,
        seed: int,
        steps: int,
        kinds: Sequence[str] = ("raise_error", "kill_worker"),
    ) -> None:
        """`count` faults at different steps below `steps`. `kinds` names the methods above."""
        self._asked.append(Schedule(count, seed, steps, kinds))

    def run(
        self,
        make: Callable[[], Any],
        *,
        rows: int | Iterable[Hashable] | None = None,
        epochs: int | None = None,
        left_out: int = 0,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Recovery:
        """Fit the trainer that `make()` returns, under the faults asked for since the last run.

        For the ledger, `rows` are the ids of an epoch (N stands for 0 to N-1), `epochs` the passes
        that the fit should make, and `left_out` how many rows one may lack by design.
        With `throughput` in the test, the recovery is gated.
        """
        asked, self._asked = self._asked, []
        check_callable(make, "train_faults.run()")
        if epochs is not None:
            check_whole("epochs", epochs, 1)
        check_whole("left_out", left_out, 0)
        expected = ledger.Expected(_ids(rows), epochs, left_out)
        done: list[Recovery] = []

        def fit(trainer: Any, make_s: float, _: object, instruments: Instrument) -> RunRecord:
            train_function(trainer)
            faults = faults_of(asked, trainer.scaling_config.num_workers)
            monitor = FitMonitor(instruments, by_round=False)
            instruments.start()
            result, timeline, durations = fit_under(faults, trainer, self._target, monitor)
            readings = instruments.stop()
            totals, costs = cost.totals(timeline), cost.costs(timeline)
            recovery = Recovery(
                result=result,
                restarts=len(timeline.attempts) - 1,
                faults=costs,
                rows=totals.rows,
                seconds=totals.seconds,
                goodput=totals.goodput,
                blocked_in_report_s=totals.blocked_in_report_s,
                final_upload_s=totals.final_upload_s,
                rows_per_s_by_workers=totals.rows_per_s_by_workers,
                _ledger=ledger.audit(timeline, expected),
            )
            done.append(recovery)
            ranks = len(timeline.attempts[0].tracks)
            run, metrics = run_of(totals, costs, readings, monitor.logs, ranks)
            run = run.but(samples=stored_samples({"make_s": make_s, **durations}))
            own_work = {"workers": ranks, "faults": [*map(str, faults)]}
            return RunRecord(run, metrics | built_in(run), own_work, recovery=figures(recovery))

        if self._test:
            self._test.measure(UNDER_FAULTS, sources.fits(make, fit, setup), unit, work)
        else:
            if setup:
                setup()
            fit(make(), 0.0, None, Instrument())
        # A later fit must not hide one that went wrong.
        return next(filter(has_wrong_rows, done), done[-1])

    def _add(self, fault: Fault, times: int = 1) -> None:
        check_whole("times", times, 1)
        self._asked += [fault] * times


def check_all_ran(faults: TrainFaults) -> None:
    if faults._asked:
        first = faults._asked[0]
        raise RaytrainError(
            f"{first if isinstance(first, Fault) else 'at_random()'} never fired: "
            "ask for faults first, and then fit through train_faults.run()."
        )


def _ids(rows: int | Iterable[Hashable] | None) -> Sequence[Hashable] | None:
    if rows is None:
        return None
    if isinstance(rows, Iterable) and not isinstance(rows, str):
        return ids_in(rows, lambda ids: ids)
    check_whole("rows, if it does not list the ids,", rows, 1)
    return range(int(rows))
