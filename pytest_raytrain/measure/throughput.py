"""The object behind the `throughput` fixture."""

import gc
import json
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import noise
from pytest_raytrain.gate.compare import counted_rounds, metric_value, rate
from pytest_raytrain.gate.model import LARGEST, Better, Measurement, Metric, Round, Run
from pytest_raytrain.measure.batches import Pass, time_batches, time_call
from pytest_raytrain.measure.fit_details import Fit, Fitted
from pytest_raytrain.measure.metrics import BUILT_IN, new_round, stored
from pytest_raytrain.measure.probe import Probe
from pytest_raytrain.measure.usage import Usage
from pytest_raytrain.process.watchdog import deadline, watch


class Site(Protocol):
    """Where the work runs: this process, or a cluster."""

    def probe(self) -> Probe: ...

    def consume(self, work: Callable[[], Pass]) -> Pass: ...

    def object_store_bytes(self) -> float | None: ...

    def waiting_for(self) -> str: ...


class Referee(Protocol):
    """The test's side of a measurement."""

    @property
    def timeout_s(self) -> float: ...

    @property
    def warm_up(self) -> bool: ...

    @property
    def usage(self) -> Usage: ...

    def give_up(self, reason: str) -> None: ...

    def begin(self) -> Site: ...

    def enough(self, measurement: Measurement) -> bool: ...

    def fit(self, trainer: Any, make_s: float, site: Site, probe: Probe) -> Fitted: ...

    def enough_fits(self, measurement: Measurement) -> bool: ...


@dataclass(frozen=True)
class Measured:
    """Totals over the counted rounds, as measured."""

    rows: int
    seconds: float
    rows_per_s: float
    rounds: int
    batches: int | None
    metrics: dict[str, float]
    """The mean of each metric recorded so far."""
    fits: list[Fit] = field(default_factory=list)
    """Those of `throughput.fit` that count."""


class Throughput:
    """Measures one piece of work in rounds. The gate judges it once the test's body has run."""

    def __init__(self, referee: Referee) -> None:
        self._referee = referee
        self._started = False
        self._runs: Measurement | None = None
        """Without the samples recorded outside them."""
        self._metrics: dict[str, Metric] = {}
        self._outside: dict[str, list[float]] = {}
        self._samples = self._outside
        self._fits: list[Fitted] = []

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
        return self._measure(lambda _: time_call(fn), setup, unit, work)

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
        check_callable(make_batches, "throughput.ingest()")
        if not isinstance(step_s, int | float) or not 0 <= step_s < math.inf:
            raise RaytrainError(f"step_s is a number of seconds, 0 or more; not {step_s!r}.")
        one_pass = partial(time_batches, make_batches, step_s, count)
        if step_s:
            work = {"step_s": step_s, **(work or {})}
        return self._measure(lambda site: site.consume(one_pass), setup, unit, work)

    def fit(
        self,
        make: Callable[[], Any],
        *,
        setup: Callable[[], object] | None = None,
        unit: str = "rows",
        work: Mapping[str, Any] | None = None,
    ) -> Measured:
        """Fit the trainer that `make()` returns, and measure its `metered` loop."""
        check_callable(make, "throughput.fit()")
        described = _as_json(work)
        site = self._begin()
        done: list[Fitted] = []

        def measurement(fits: list[Fitted]) -> Measurement:
            runs, own = [one.run for one in fits], fits[0].work
            return self._with_metrics(Measurement(unit=str(unit), work=own | described, runs=runs))

        with closing(site.probe()) as probe:
            while not done or not self._referee.enough_fits(measurement(done)):
                name = f"Fit {len(done) + 1}"
                self._prepare(setup, f"{name}'s setup")
                start = time.perf_counter()
                trainer = self._prepare(make, f"Making the trainer of {name.lower()}")
                done.append(self._referee.fit(trainer, time.perf_counter() - start, site, probe))
                for metric, kind in done[-1].metrics.items():
                    self._describe(metric, kind)
        kept = noise.quiet_runs([one.run for one in done])
        self._fits = [one for one in done if one.run in kept]
        self._runs = measurement(self._fits).model_copy(update={"runs": kept})
        return self._summary()

    def record(self, name: str, value: float, unit: str = "", better: Better = "lower") -> None:
        """Add a sample of your own metric, during a round or outside one."""
        if name in BUILT_IN or not isinstance(name, str) or not name:
            raise RaytrainError(f"{name!r} cannot name a metric of your own; choose another name.")
        if better not in ("higher", "lower"):
            raise RaytrainError(f'better= is "higher" or "lower", not {better!r}.')
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not abs(number) <= LARGEST:
            raise RaytrainError(f"The metric {name} must be a finite number, not {value!r}.")
        self._describe(name, Metric(unit=str(unit), better=better))
        self._samples.setdefault(name, []).append(number)

    def _describe(self, name: str, metric: Metric) -> None:
        if self._metrics.setdefault(name, metric) != metric:
            raise RaytrainError(f"The metric {name} was recorded with another unit or direction.")

    def _begin(self) -> Site:
        if self._started:
            raise RaytrainError("A test measures once. Parametrize it to measure several things.")
        self._started = True
        return self._referee.begin()

    def _prepare(self, step: Callable[[], object] | None, name: str) -> object:
        if step is None:
            return None
        with watch(deadline(self._referee.timeout_s, name), self._referee.give_up):
            made = step()
        return made

    def _measure(
        self,
        one_pass: Callable[[Site], Pass],
        setup: Callable[[], object] | None,
        unit: str,
        work: Mapping[str, Any] | None,
    ) -> Measured:
        described = _as_json(work)
        site = self._begin()
        rounds: list[Round] = []
        with closing(site.probe()) as probe:
            take = partial(self._round, one_pass, setup, site, probe)
            if self._referee.warm_up:
                take("The warm-up round")
            while True:
                rounds.append(take(f"Round {len(rounds) + 1}"))
                bare = Measurement(unit=str(unit), work=described, runs=[Run(rounds=rounds)])
                if self._referee.enough(self._with_metrics(bare)):
                    break
        self._runs = bare
        return self._summary()

    def _round(
        self,
        one_pass: Callable[[Site], Pass],
        setup: Callable[[], object] | None,
        site: Site,
        probe: Probe,
        name: str,
    ) -> Round:
        samples: dict[str, list[float]] = {}
        sizes: list[float] = []

        def check() -> str | None:
            if (size := site.object_store_bytes()) is not None:
                sizes.append(size)
            reason = overdue()
            return reason and reason + site.waiting_for()

        self._samples = samples
        try:
            self._prepare(setup, f"{name}'s setup")
            # The last round's datasets sit in reference cycles, and hold their objects until now.
            gc.collect()
            overdue = deadline(self._referee.timeout_s, name)
            with watch(check, self._referee.give_up):
                self._referee.usage.start()
                probe.start()
                done = one_pass(site)
                reading = probe.stop()
                used = self._referee.usage.stop()
                check()
        finally:
            self._samples = self._outside
        built_in = done.samples | used | ({"peak_object_store_bytes": max(sizes)} if sizes else {})
        for metric, value in built_in.items():
            self._metrics[metric] = BUILT_IN[metric]
            samples[metric] = [stored(value)]
        return new_round(
            name,
            rows=done.rows,
            seconds=done.seconds,
            batches=done.batches,
            samples=samples,
            machine=reading,
            spent=[done.spent],
        )

    def _with_metrics(self, measurement: Measurement) -> Measurement:
        *earlier, last = measurement.runs
        samples = {
            name: [*last.samples.get(name, ()), *self._outside.get(name, ())]
            for name in last.samples | self._outside
        }
        runs = [*earlier, Run(rounds=last.rounds, samples=samples)]
        return measurement.model_copy(update={"metrics": dict(self._metrics), "runs": runs})

    def _summary(self) -> Measured:
        assert self._runs
        measurement = self._with_metrics(self._runs)
        rounds = counted_rounds(measurement)
        values = {name: metric_value(measurement, name) for name in measurement.metrics}
        return Measured(
            rows=sum(round_.rows for round_ in rounds),
            seconds=sum(round_.seconds for round_ in rounds),
            rows_per_s=rate(rounds),
            rounds=len(rounds),
            batches=sum(round_.batches or 0 for round_ in rounds) or None,
            metrics={name: value for name, value in values.items() if value is not None},
            fits=[one.fit for one in self._fits],
        )


def finished(throughput: Throughput) -> Measurement | None:
    """What a test measured, with the samples it recorded afterwards."""
    return throughput._runs and throughput._with_metrics(throughput._runs)


def fit_figures(throughput: Throughput) -> dict[str, list[dict[str, Any]]]:
    """Two fields of the result."""
    plain = [one.fit for one in throughput._fits if not one.recovery]
    return {
        "fits": [{"timers": f.timers, "workers": f.workers, "restarts": f.restarts} for f in plain],
        "recoveries": [one.recovery for one in throughput._fits if one.recovery],
    }


def check_callable(fn: object, where: str) -> None:
    if not callable(fn):
        raise RaytrainError(
            f"{where} calls its argument again and again, so it needs a function, "
            f"not a {type(fn).__name__}. Put `lambda:` in front."
        )


def _as_json(work: Mapping[str, Any] | None) -> dict[str, Any]:
    """As it will read back from a baseline, so that a tuple equals its stored list."""
    try:
        described: dict[str, Any] = json.loads(json.dumps({**(work or {})}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise RaytrainError(f"work= must be a dict of plain JSON values: {error}.") from None
    return described
