"""In a pytest run that a comparison started: measure the tests asked for, and answer."""

import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_raytrain.compare.imports import imported_from
from pytest_raytrain.compare.protocol import Answer, Outcome, Request
from pytest_raytrain.compare.side_process import ANSWER
from pytest_raytrain.compare.turn_client import TurnClient
from pytest_raytrain.plugin.hooks import is_measured
from pytest_raytrain.plugin.marker import file_key, key_of
from pytest_raytrain.plugin.options import Settings
from pytest_raytrain.plugin.side_turns import SideTurns
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.plugin.stash import MEASURED_TEST
from pytest_raytrain.results.files import write_atomically
from pytest_raytrain.text import map_strings, printable

# The options of pytest and its plugins that write a file, wait for a person or end a run early.
_SWITCHED_OFF: dict[str, object] = {
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "basetemp", "pastebin")),
    **dict.fromkeys(("benchmark_json", "benchmark_save", "benchmark_autosave")),
    **dict.fromkeys(("benchmark_compare", "benchmark_compare_fail", "benchmark_histogram")),
    **dict.fromkeys(("usepdb", "trace", "lf", "stepwise", "stepwise_skip"), False),
    "log_file": os.devnull,
    "maxfail": 0,
    "continue_on_collection_errors": True,
}


class SideWorker:
    def __init__(self, config: pytest.Config, path: str) -> None:
        self._request = Request.model_validate_json(Path(path).read_bytes())
        self._answer = Answer()
        for name in _SWITCHED_OFF.keys() & vars(config.option).keys():
            setattr(config.option, name, _SWITCHED_OFF[name])
        config.args = self._request.paths
        stop_on_sigterm(config)
        self._recorded: list[str] = []
        if address := self._request.controller:
            client = TurnClient(address, self._at_home)
            turns = SideTurns(config, client, self._request.in_turns, self._name)
            config.pluginmanager.register(turns, "raytrain-turns")

    def settings(self, own: Settings) -> Settings:
        """Without baselines, so that every run takes the same number of rounds."""
        asked = self._request.settings
        shared: dict[str, Any] = {name: asked[name] for name in own._fields if name in asked}
        return own._replace(
            **shared,
            root=Path(self._request.root),
            # Or code beside the rootdir would be the workers' own install, on both sides.
            code=Path(self._request.tree),
            baselines=Path(self._request.folder, "baselines"),
            profile="only" if self._request.profiled else "never",
            json=None,
            markdown=None,
            html=None,
            release=None,
        )

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = {*self._request.tests, *self._request.in_turns}
        names = {item: self._name(item) for item in items if is_measured(item)}
        self._answer.collected = list(names.values())
        items[:] = [item for item, name in names.items() if name in wanted]
        for node in {node for item in items for node in item.listchain()}:
            node.own_markers[:] = [mark for mark in node.own_markers if not _awaits_verdict(mark)]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            place = file_key(collector.path, collector.config)
            self._answer.uncollected[place] = printable(report.longreprtext)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if payload := getattr(report, "raytrain", None):
            result = map_strings(json.loads(payload["result"]), self._at_home)
            traceback = printable(report.longreprtext) if report.failed else ""
            if earlier := self._answer.outcomes.get(result["test"]):
                traceback = earlier.traceback or traceback
            outcome = Outcome(result=result, traceback=traceback, recorded=self._recorded)
            self._answer.outcomes[result["test"]] = outcome

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> None:
        test = item.stash.get(MEASURED_TEST, None)
        self._recorded = sorted(test.own_metrics.recorded) if test else []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        value = yield
        self._answer.finished = True
        self._write()
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._answer.running = self._name(item)
        self._write()
        return (yield)

    def _name(self, item: pytest.Item) -> str:
        return self._at_home(key_of(item))

    def _at_home(self, text: str) -> str:
        """A path into the ref's copy, as in a test's id or its work, is the working tree's."""
        if (home := self._request.forbidden) is None:
            return text
        # pytest escapes what is not ASCII in an id.
        copy = self._request.tree
        for spell in (str, lambda path: path.encode("unicode_escape").decode()):
            text = text.replace(spell(copy), spell(home))
        return text

    def _write(self) -> None:
        if tree := self._request.forbidden:
            self._answer.strays = imported_from(Path(tree))
        write_atomically(Path(self._request.folder, ANSWER), self._answer.model_dump_json())


def _awaits_verdict(mark: pytest.Mark) -> bool:
    """Only the comparison can settle an xfail, unless that names an error or forbids the run."""
    return mark.name == "xfail" and mark.kwargs.get("run", True) and not mark.kwargs.get("raises")
