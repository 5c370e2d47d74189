"""The object behind the `throughput` fixture."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.model import CALL, FIT, PASS, STREAM, Better
from pytest_raytrain.measure import sources, stream_rounds
from pytest_raytrain.measure.batches import time_batches, time_call
from pytest_raytrain.measure.measured_test import MeasuredTest
from pytest_raytrain.measure.records import Measured
from pytest_raytrain.measure.sources import check_callable
from pytest_raytrain.measure.stream import time_stream


class Throughput:
    """Measures one piece of work in rounds. The gate judges it once the test's body has run."""

    def __init__(self, test: MeasuredTest) -> None:
        self._test = test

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
        return self._test.measure(CALL, sources.passes(lambda _: time_call(fn), setup), unit, work)

    def ingest(
        self,
        make_batches: Callable[[], Iterable[Any]],
        step_s: float = 0,
        count: Callable[[Any], int] | None = None,
        *,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Measure passes over `make_batches()`, sleeping `step_s` after each batch."""
        work = _checked(make_batches, step_s, work, "throughput.ingest()")
        one_pass = partial(time_batches, make_batches, step_s, count)
        source = sources.passes(lambda location: location.consume(one_pass), setup)
        return self._test.measure(PASS, source, unit, work)

    def stream(
        self,
        make_batches: Callable[[], Iterable[Any]],
        step_s: float = 0,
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

    def fit(
        self,
        make: Callable[[], Any],
        *,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Fit the trainer that `make()` returns, and measure its `metered` loop."""
        from pytest_raytrain.train.measuring import measure_fit  # Only a fit needs Ray Train.

        check_callable(make, "throughput.fit()")
        return self._test.measure(FIT, sources.fits(make, measure_fit, setup), unit, work)

    def record(self, name: str, value: float, unit: str = "", better: Better = "lower") -> None:
        """Add a sample of your own metric, during a round or outside one."""
        self._test.own_metrics.record(name, value, unit, better)


def _checked(
    make_batches: object, step_s: float, work: Mapping[str, Any] | None, where: str
) -> Mapping[str, Any] | None:
    """The work, of which the step is a part."""
    check_callable(make_batches, where)
    if not isinstance(step_s, int | float) or not 0 <= step_s < math.inf:
        raise RaytrainError(f"step_s is a number of seconds, 0 or more; not {step_s!r}.")
    return {"step_s": step_s, **(work or {})} if step_s else work
