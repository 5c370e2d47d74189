"""All that we use of pytest-benchmark's internals. tests/test_pytest_benchmark.py covers each."""

import itertools
from collections.abc import Callable, Generator
from functools import partial
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.figures import counted_rounds
from pytest_raytrain.gate.model import BENCHMARK, Round, Run
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.measure.measured_test import MeasuredTest
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.results.result import Result


def _session(config: pytest.Config) -> Any:
    return config._benchmarksession  # type: ignore[attr-defined]


def enable(config: pytest.Config, fixture: Any) -> None:
    """It turns itself off under xdist. We keep the other workers still, so it may measure."""
    fixture.disabled = False
    take_back_warning(config)


def take_back_warning(config: pytest.Config) -> None:
    """The first xdist worker says that nothing was measured, whichever worker has the tests."""
    _session(config).xdist_benchmark_found = False


def mark_used(fixture: Any) -> None:
    if fixture._mode:
        raise RaytrainError("A test measures with `benchmark` or with `throughput`, not with both.")
    fixture._mode = "throughput"


def measure_calls(fixture: Any, test: MeasuredTest) -> None:
    """For a marked test that leaves the measuring to pytest-benchmark."""

    def measured(own: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        returned = []

        def source(_: Harness, instruments: Instrument) -> Generator[list[RunRecord]]:
            instruments.start()
            returned.append(own(*args, **kwargs))
            machine = instruments.stop().machine
            assert test.result.rules
            times = list(fixture.stats.stats.data)
            count = min(test.result.rules.max_rounds, len(times))
            cuts = [i * len(times) // count for i in range(count + 1)]
            means = [fmean(times[start:end]) for start, end in itertools.pairwise(cuts)]
            rounds = [Round(rows=1, seconds=max(one, 1e-12), machine=machine) for one in means]
            yield [RunRecord(Run(rounds=rounds))]

        test.measure(BENCHMARK, source, "calls", None)
        return returned[0]

    for name in ("_raw", "_raw_pedantic"):
        setattr(fixture, name, partial(measured, getattr(fixture, name)))


def publish(config: pytest.Config, fixture: Any, result: Result) -> None:
    """Put the rounds into its table and JSON, and our figures into `extra_info`."""
    enable(config, fixture)
    if fixture.stats is None and result.measurement is not None:
        stats = fixture._make_stats(1)
        for round_ in counted_rounds(result.measurement):
            stats.update(round_.seconds)
    fixture.extra_info.update(_shown(result))


def entry_for(name: str, result: Result) -> dict[str, Any] | None:
    """For `adopt`, of a test that other processes measured."""
    if result.measurement is None:
        return None
    return {
        "name": name,
        "group": None,
        "param": name.partition("[")[2][:-1] or None,
        "params": result.params or None,
        "extra_info": _shown(result),
        "times": [round_.seconds for round_ in counted_rounds(result.measurement)],
    }


def _shown(result: Result) -> dict[str, Any]:
    left_out: Any = dict.fromkeys(["measurement", "nodeid", "outcome", "failure"], True)
    left_out["baseline"] = {"measurement"}
    return result.model_dump(mode="json", exclude=left_out)


def withdraw(config: pytest.Config, fixture: Any) -> dict[str, Any] | None:
    """Take an xdist worker's entry away, for the controller: each would overwrite the files."""
    if fixture.stats is None:
        return None
    entries = _session(config).benchmarks
    entries[:] = [entry for entry in entries if entry is not fixture.stats]
    return {
        "name": fixture.name,
        "group": fixture.group,
        "param": fixture.param,
        "params": fixture.params and {name: _plain(v) for name, v in fixture.params.items()},
        "extra_info": _plain(fixture.extra_info),
        "times": list(fixture.stats.stats.data),
    }


def adopt(config: pytest.Config, nodeid: str, entry: dict[str, Any]) -> None:
    from pytest_benchmark.fixture import BenchmarkFixture

    session = _session(config)
    fixture = BenchmarkFixture(
        SimpleNamespace(name=entry["name"], nodeid=nodeid),
        add_stats=session.benchmarks.append,
        logger=session.logger,
        warner=None,
        disabled=False,
        group=entry["group"],
        **session.options,
    )
    fixture.param, fixture.params = entry["param"], entry["params"]
    fixture.extra_info.update(entry["extra_info"])
    stats = fixture._make_stats(1)
    for seconds in entry["times"]:
        stats.update(seconds)


def _plain(value: object) -> object:
    """xdist carries only built-in types."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)
