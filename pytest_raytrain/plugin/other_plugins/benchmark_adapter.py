"""All that we use of pytest-benchmark's internals. Tests cover each through real runs."""

import inspect
import os
import re
from collections.abc import Callable, Collection
from functools import partial
from types import SimpleNamespace
from typing import Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.figures import counted_rounds
from pytest_raytrain.model.result import Result, flattened
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.pauses import with_missed

_ASKS_FOR_TABLE = re.compile(
    "--benchmark-(columns|compare|cprofile|group-by|histogram|name|sort|time-unit|verbose)"
)
_CPU_CLOCKS = ("process_time", "thread_time")


def _session(config: pytest.Config) -> Any:
    return config._benchmarksession  # type: ignore[attr-defined]


def check_origin(fixture: object) -> None:
    if not hasattr(fixture, "_mode"):
        raise RaytrainError(
            f"The gate measures through pytest-benchmark, but `benchmark` is here a "
            f"{type(fixture).__name__} from {type(fixture).__module__}. With pytest-codspeed, "
            "run the gated tests in a pytest command of their own, without --codspeed."
        )


def enable(config: pytest.Config, fixture: Any) -> None:
    """pytest-benchmark turns itself off under xdist, but we keep the other workers still."""
    fixture.disabled = False
    take_back_warning(config)


def take_back_warning(config: pytest.Config) -> None:
    """The first xdist worker says that nothing was measured, whichever worker has the tests."""
    _session(config).xdist_benchmark_found = False


def mark_used(fixture: Any, parameters: dict[str, object]) -> None:
    """pytest-benchmark's files will show these `parameters`, in place of the test's own."""
    if fixture._mode:
        raise RaytrainError("A test measures with `benchmark` or with `throughput`, not with both.")
    fixture._mode, fixture.params = "throughput", parameters or None


class PlainCall:
    """One use of `benchmark(...)` or of `benchmark.pedantic(...)`."""

    def __init__(self, fixture: Any, method: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._fixture, self._method, self._args, self._kwargs = fixture, method, args, kwargs
        self.last_returned: Any = None
        self._went_on = False
        self.pedantic = method.__name__ == "_raw_pedantic"
        self.max_time_s: float = fixture._max_time
        self.least_timings: int = kwargs["rounds"] if self.pedantic else fixture._min_rounds
        if not isinstance(self.least_timings, int):
            self.least_timings = 1  # pytest-benchmark is about to say what is wrong.

    @property
    def is_coroutine_function(self) -> bool:
        """This is checked first, as each of many calls would warn that it was never awaited."""
        return bool(self._args) and inspect.iscoroutinefunction(self._args[0])

    @property
    def repeatable(self) -> bool:
        """A function that is called once, on what no setup has made, may use that up."""
        calls = self._kwargs["rounds"] * self._kwargs["iterations"]
        return bool(self._kwargs["setup"] or self._kwargs["warmup_rounds"] or calls > 1)

    def run(self, began: Callable[[], None], timed: Callable[[float], None]) -> None:
        """Lets pytest-benchmark time the function. `timed` gets a call's seconds in each timing."""
        fixture = self._fixture

        def make_stats(iterations: int) -> Any:
            stats = fixture.stats  # A second run adds to the statistics of the first.
            if stats is None:
                stats = type(fixture)._make_stats(fixture, iterations)

            def update(seconds: float) -> None:
                stats.update(seconds)
                timed(seconds / iterations)

            self._update, self._loops = update, range(iterations)
            began()
            return SimpleNamespace(update=update)

        fixture._make_stats = make_stats
        try:
            self.last_returned = self._method(*self._args, **self._kwargs)
        finally:
            del fixture._make_stats

    def run_once(self) -> None:
        """Calls the function of a call that is not pedantic, outside pytest-benchmark's timings."""
        self.last_returned = self._args[0](*self._args[1:], **self._kwargs)

    def go_on(self, until: Callable[[], bool]) -> None:
        """Takes more timings like those of `run`. A pedantic call cannot go on."""
        from pytest_benchmark.fixture import PauseInstrumentation

        runner = self._fixture._make_runner(self._args[0], self._args[1:], self._kwargs)
        is_wall_clock = not getattr(self._fixture._timer, "__name__", "").startswith(_CPU_CLOCKS)
        with PauseInstrumentation():
            while not until():
                self._went_on = True
                (began, before), timing = with_missed(monotonic), runner(self._loops)
                ended, after = with_missed(monotonic)
                if is_wall_clock and after != before:
                    # It ran on while a comparison had us suspended, so only our share counts.
                    timing *= (ended - began) / (ended - began + after.seconds - before.seconds)
                self._update(timing)

    def result(self) -> Any:
        """`benchmark` returns the value of the function's last call."""
        if self._went_on:
            return self._args[0](*self._args[1:], **self._kwargs)
        return self.last_returned


def intercept(fixture: Any, measure: Callable[[PlainCall], None]) -> None:
    def measured(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = PlainCall(fixture, method, args, kwargs)
        measure(call)
        return call.result()

    for name in ("_raw", "_raw_pedantic"):
        setattr(fixture, name, partial(measured, getattr(fixture, name)))


def publish(config: pytest.Config, fixture: Any, result: Result) -> None:
    """Puts the rounds into pytest-benchmark's table and JSON, and our figures into `extra_info`."""
    enable(config, fixture)
    if (measurement := result.observed.measurement) and measurement.untimed:
        withdraw(config, fixture)
        fixture.stats = None
    elif fixture.stats is None and measurement:
        _add_timings(fixture, [round_.seconds for round_ in counted_rounds(measurement)])
    fixture.extra_info.update(_shown(result))


def leave_out_of_table(config: pytest.Config, nodeids: Collection[str]) -> None:
    """Our table has these tests, so pytest-benchmark's has them only on request."""
    added = [*config.getini("addopts"), *os.environ.get("PYTEST_ADDOPTS", "").split()]
    options = map(str, [*added, *config.invocation_params.args])
    if not hasattr(config, "_benchmarksession") or any(map(_ASKS_FOR_TABLE.match, options)):
        return
    session = _session(config)
    groups = [
        (name, [row for row in rows if row["fullname"] not in nodeids])
        for name, rows in session.groups or ()
    ]
    session.groups = [(name, rows) for name, rows in groups if rows]


def entry_for(name: str, result: Result, entry: dict[str, Any] | None) -> dict[str, Any] | None:
    """Returns what `adopt` takes for a compared test. `entry` is that of its own run, if any."""
    if entry:
        return entry | {"extra_info": entry["extra_info"] | _shown(result)}
    if result.observed.measurement is None or result.observed.measurement.untimed:
        return None
    return {
        "name": name,
        "group": None,
        "param": name.partition("[")[2][:-1] or None,
        "params": result.params or None,
        "extra_info": _shown(result),
        "times": [round_.seconds for round_ in counted_rounds(result.observed.measurement)],
    }


def _shown(result: Result) -> dict[str, Any]:
    fields = flattened(result)
    for name in ("measurement", "profile", "nodeid", "outcome", "failure"):
        del fields[name]
    if baseline := fields["baseline"]:
        del baseline["measurement"], baseline["profile"]
    return fields


def withdraw(config: pytest.Config, fixture: Any) -> dict[str, Any] | None:
    """Takes an xdist worker's entry for the controller, as each worker would replace the files."""
    if fixture.stats is None:
        return None
    entries = _session(config).benchmarks
    entries[:] = [entry for entry in entries if entry is not fixture.stats]
    return {
        "name": fixture.name,
        "group": fixture.group,
        "param": fixture.param,
        "params": _plain(fixture.params),
        "extra_info": _plain(fixture.extra_info),
        "times": list(fixture.stats.stats.data),
    }


def adopt(config: pytest.Config, nodeid: str, entry: dict[str, Any]) -> None:
    from pytest_benchmark.fixture import BenchmarkFixture

    session = _session(config)
    fixture = BenchmarkFixture(
        # Up to 5.3.0, pytest-benchmark reads the private name.
        SimpleNamespace(name=entry["name"], nodeid=nodeid, _nodeid=nodeid),
        add_stats=session.benchmarks.append,
        logger=session.logger,
        warner=None,
        disabled=False,
        group=entry["group"],
        **session.options,
    )
    fixture.param, fixture.params = entry["param"], entry["params"]
    fixture.extra_info.update(entry["extra_info"])
    _add_timings(fixture, entry["times"])


def _add_timings(fixture: Any, timings: list[float]) -> None:
    stats = fixture._make_stats(1)
    for seconds in timings:
        stats.update(seconds)


def _plain(value: object) -> object:
    """Returns the value in built-in types, which are all that xdist carries."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)
