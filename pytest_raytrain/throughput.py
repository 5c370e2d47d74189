"""The object behind the `throughput` fixture."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure import sources
from pytest_raytrain.measure.batches import refuse_a_dataset, time_batches, time_call
from pytest_raytrain.measure.jobs import Count, check_count, time_job
from pytest_raytrain.measure.measured_test import MeasuredTest
from pytest_raytrain.measure.records import Measured
from pytest_raytrain.measure.sources import check_callable
from pytest_raytrain.measure.streams import rounds as stream_rounds
from pytest_raytrain.measure.streams.steady_job import steady_job
from pytest_raytrain.measure.streams.timing import time_stream
from pytest_raytrain.model.accelerators import Step, check_step
from pytest_raytrain.model.checks import DEFAULT_RTOL
from pytest_raytrain.model.measurement import CALL, FIT, JOB, PASS, STEADY_JOB, STREAM, Better
from pytest_raytrain.sandbox.places import Writes, granted

if TYPE_CHECKING:
    from pytest_raytrain.scripts.host import ScriptHost


class Throughput:
    """Measures one piece of work in rounds. The gate judges it once the test's body has run."""

    def __init__(
        self, test: MeasuredTest, script_host: Callable[[], "ScriptHost"] | None = None
    ) -> None:
        self._test, self._script_host = test, script_host

    def __call__(
        self,
        fn: Callable[[], int],
        *,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Measure `fn`, which does one round of work and returns the rows it processed."""
        check_callable(fn, "throughput()")
        return self._test.measure(CALL, sources.passes(partial(time_call, fn), setup), unit, work)

    def ingest(
        self,
        make_batches: Callable[[], Iterable[Any]],
        step_s: Step = 0,
        count: Callable[[Any], int] | None = None,
        *,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Measure passes over `make_batches()`, sleeping `step_s` after each batch."""
        work = _checked(make_batches, step_s, work, "throughput.ingest()")
        one_pass = partial(time_batches, make_batches, step_s, count)
        source = sources.passes(one_pass, setup, draws_batches=True)
        return self._test.measure(PASS, source, unit, work)

    def stream(
        self,
        make_batches: Callable[[], Iterable[Any]],
        step_s: Step = 0,
        count: Callable[[Any], int] | None = None,
        *,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Iterate `make_batches()` once, and measure its rate once the pipeline is full."""
        work = _checked(make_batches, step_s, work, "throughput.stream()")
        source = stream_rounds.stream(partial(time_stream, make_batches, step_s, count), setup)
        return self._test.measure(STREAM, source, unit, work)

    def job(
        self,
        fn: Callable[[], object],
        count: Count = None,
        steady: bool = False,
        *,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Measure `fn`, a Ray Data job, by the rows that it writes or returns.

        Each round is a whole job. With `steady`, one long job is cut into rounds, and then ended.
        """
        check_callable(fn, "throughput.job()")
        check_count(count)
        if steady:
            return self._test.measure(STEADY_JOB, steady_job(fn, count, setup), unit, work)
        source = sources.passes(partial(time_job, fn, count), setup)
        return self._test.measure(JOB, source, unit, work)

    def fit(
        self,
        make: Callable[[], Any],
        count: Callable[[Any], int] | None = None,
        *,
        train_s: float | None = None,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Fit the trainer that `make()` returns, and measure its training."""
        check_callable(make, "throughput.fit()")
        source = sources.fits(make, _one_fit(count, train_s), setup)
        return self._test.measure(FIT, source, unit, work)

    def script(
        self,
        path: str | os.PathLike[str] | None = None,
        args: str | Iterable[object] = (),
        *,
        module: str | None = None,
        count: Count = None,
        train_s: float | None = None,
        steady: bool | None = None,
        writes: Writes = (),
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Run a script or a module in a copy of the project, and measure its fit, or else its job.

        Without `steady`, a job is cut into rounds if it is long enough. `writes` has the paths
        and URLs outside the copy that it may write.
        """
        from pytest_raytrain.scripts.repeated import Measuring, RepeatedScript
        from pytest_raytrain.scripts.stage import confined_stage
        from pytest_raytrain.scripts.targets import target_of

        assert self._script_host
        check_count(count)
        _check_train_s(train_s)
        host, places = self._script_host(), granted(writes)
        target = target_of(path, module, args, host.root)
        writes_for_real = any(place != "/" for place in places)
        measuring = Measuring(
            count=count,
            train_s=train_s,
            steady=steady,
            setup=setup,
            writes_for_real=writes_for_real,
        )
        with (
            confined_stage(host, target, places) as stage,
            closing(RepeatedScript(stage, measuring)) as script,
        ):
            kind, source = script.kind_and_source()
            return self._test.measure(kind, source, unit, work, location=script.location)

    def check(self, name: str, value: object, rtol: float = DEFAULT_RTOL) -> None:
        """Keep a small summary of the output with the baseline. Another value is `changed`."""
        self._test.check(name, value, rtol)

    def record(self, name: str, value: float, unit: str = "", better: Better = "lower") -> None:
        """Add a sample of your own metric, during a round or outside one."""
        self._test.own_metrics.record(name, value, unit, better)


def _one_fit(count: Count, train_s: float | None) -> sources.OneFit:
    from pytest_raytrain.train.measuring import measure_fit  # Only a fit needs Ray Train.

    if count is not None and not callable(count):
        raise RaytrainError(f"count= is a function from a batch to its rows, not {count!r:.80}.")
    _check_train_s(train_s)
    return partial(measure_fit, count=count, train_s=train_s)


def _check_train_s(train_s: object) -> None:
    if train_s is not None and not (isinstance(train_s, int | float) and train_s >= 0):
        raise RaytrainError(f"train_s is a number of seconds, or math.inf; not {train_s!r}.")


def _checked(
    make_batches: object, step_s: Step, work: Mapping[str, Any] | None, where: str
) -> Mapping[str, Any] | None:
    """Checks the arguments, and returns the work with the step as a part of it."""
    refuse_a_dataset(make_batches)
    check_callable(make_batches, where)
    check_step(step_s, "step_s")
    return {"step_s": step_s, **(work or {})} if step_s else work
