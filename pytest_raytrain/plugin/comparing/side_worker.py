"""In a pytest run that a comparison started: run the tests as the controller calls for them."""

import contextlib
import json
import math
import os
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_raytrain.compare.partner import Partner
from pytest_raytrain.compare.protocol import Collected, Done, SetUp
from pytest_raytrain.compare.trees.imports import imported_from
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.measurement import TIME_UNITS
from pytest_raytrain.model.result import Result
from pytest_raytrain.plugin.marker import file_key, key_of
from pytest_raytrain.plugin.options import SETTINGS, Settings
from pytest_raytrain.plugin.output.errors import traceback_of, without_secrets
from pytest_raytrain.plugin.resources.services import services_of
from pytest_raytrain.plugin.selection import is_measured
from pytest_raytrain.plugin.signals import abandon_run, stop_on_sigterm
from pytest_raytrain.plugin.stash import BENCHMARK, MEASURED_TEST, PARTNER
from pytest_raytrain.process.environment import despite_imports
from pytest_raytrain.process.watchdog import watch
from pytest_raytrain.sandbox.writes import WriteWatch
from pytest_raytrain.text import map_strings

# These options of pytest and its plugins write a file, wait for a person or end a run early.
_SWITCHED_OFF: dict[str, object] = {
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "basetemp", "pastebin")),
    **dict.fromkeys(("benchmark_json", "benchmark_save", "benchmark_autosave")),
    **dict.fromkeys(("benchmark_compare", "benchmark_compare_fail", "benchmark_histogram")),
    **dict.fromkeys(("usepdb", "trace", "lf", "stepwise", "stepwise_skip"), False),
    "log_file": os.devnull,
    "maxfail": 0,
    # The end of a side's log may be quoted in a report, which is to hold no value of a variable.
    "tbstyle": "short",
    **dict.fromkeys(("showlocals", "fulltrace"), False),
    "continue_on_collection_errors": True,
}


class SideWorker:
    def __init__(self, config: pytest.Config, address: str) -> None:
        self._partner = config.stash[PARTNER] = Partner(address)
        config.add_cleanup(self._partner.connection.close)
        launch = self._launch = self._partner.launch
        for name in _SWITCHED_OFF.keys() & vars(config.option).keys():
            setattr(config.option, name, _SWITCHED_OFF[name])
        if launch.paths is not None:
            config.args = launch.paths
        stop_on_sigterm(config)
        self._writes = WriteWatch() if launch.watch_writes else None
        self._written: set[str] = set()
        self._tests: list[str] = []
        self._errors: dict[str, str] = {}
        self._wanted: str | None = None
        """The controller has called for this test, which has not ended yet."""
        self._done = Done(result=None)
        self._traceback = ""
        self._time_limit = math.inf

    def settings(self, settings: Settings) -> Settings:
        """A side has no baselines and writes no reports, since the controller judges."""
        shared: dict[str, Any] = self._launch.settings
        return settings._replace(
            **shared,
            root=Path(self._launch.root or settings.root),
            # Without this, both sides' workers would take code beside the rootdir from an install.
            code=Path(self._launch.tree),
            baselines=Path(self._launch.folder, "baselines"),
            rank=False,
            json=None,
            markdown=None,
            html=None,
            release=None,
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            place = file_key(collector.path, collector.config)
            self._errors[place] = without_secrets(report.longreprtext)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        measured = list(filter(is_measured, items))
        self._tests = list(map(self._name, measured))
        items[:] = [item for item in measured if self._name(item) in self._launch.tests]
        for node in {node for item in items for node in item.listchain()}:
            node.own_markers[:] = [mark for mark in node.own_markers if not _awaits_verdict(mark)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        by_name = {self._name(item): item for item in session.items}
        session.items[:] = [by_name[name] for name in self._launch.tests if name in by_name]
        timeout_s = session.config.stash[SETTINGS].timeout_s
        if session.items:
            # What fails here fails again in the test's own fixture, and is reported with the test.
            with despite_imports(), contextlib.suppress(RaytrainError):
                services_of(session.config).start_all_for(session.items[0])
        self._partner.send(Collected(tests=self._tests, errors=self._errors, timeout_s=timeout_s))
        outcome = yield
        # Its fixtures are torn down. It stays until the launch ends, as only a crash ends it early.
        self._partner.receive()
        return outcome

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        # The calls of a test that ended by itself may still be waiting.
        while self._wanted is None:
            if isinstance(call := self._partner.receive(), SetUp):
                self._wanted, self._partner.expected_kind = call.test, call.kind
        self._done, self._traceback = Done(result=None), ""
        with watch(self._overdue, partial(abandon_run, item)):
            outcome = yield
        if BENCHMARK in item.stash:  # The test may run again, with a new fixture.
            del item.stash[BENCHMARK]
        if self._wanted == self._name(item):
            self._wanted = None
            checkouts = list(map(Path, self._launch.checkouts))
            self._done.strays = imported_from(checkouts, Path(self._launch.tree))
            self._done.written = sorted(self._written)
            self._done.own_timings = _own_timings(item, self._done.result)
            self._partner.send(self._done)
        return outcome

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._wanted != self._name(item):
            pytest.skip("the comparison does not need it")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo:
            error = call.excinfo.value
            self._traceback = without_secrets(traceback_of(error), item, error)
        if self._writes:
            self._written.update(self._writes.written())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if payload := getattr(report, "raytrain", None):
            fields = map_strings(json.loads(payload["result"]), self._partner.in_working_tree)
            self._done.result = Result.model_validate_json(json.dumps(fields))
        if report.failed and not self._done.traceback:
            self._done.traceback = self._traceback or without_secrets(report.longreprtext)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool:
        """pytest-timeout's own timer would count the other side's turns."""
        self._time_limit = self._partner.own_time() + settings.timeout
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> bool:
        self._time_limit = math.inf
        return True

    def _overdue(self) -> str | None:
        if self._partner.own_time() <= self._time_limit:
            return None
        return "Timeout: the test is past its time limit."

    def _name(self, item: pytest.Item) -> str:
        return self._partner.in_working_tree(key_of(item))


def _own_timings(item: pytest.Item, result: Result | None) -> set[str]:
    if not (result and result.observed.measurement):
        return set()
    metrics = result.observed.measurement.metrics
    recorded = metrics.keys() & item.stash[MEASURED_TEST].own_metrics.recorded
    return {name for name in recorded if metrics[name].unit.rpartition("/")[2] in TIME_UNITS}


def _awaits_verdict(mark: pytest.Mark) -> bool:
    """Only the comparison can settle an xfail, unless that names an error or forbids the run."""
    return mark.name == "xfail" and mark.kwargs.get("run", True) and not mark.kwargs.get("raises")
