"""Gathers the results from the test reports, and writes the summary and the result file."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from pytest_raytrain.plugin import benchmark_adapter
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.report import terminal
from pytest_raytrain.report.result import Result, write_json


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = config.stash[SETTINGS]
        self._results: dict[str, Result] = {}
        self._gone: list[str] = []
        self.crashed = False
        self._json = None if config.option.collectonly else self._settings.json
        if self._json:
            # So that a run which is killed does not leave the last one's results as its own.
            write_json(self._json, [], complete=False)
            stop_on_sigterm(config)

    def add(self, report: pytest.TestReport) -> None:
        payload: dict[str, Any] = report.raytrain
        self._results[report.nodeid] = Result.model_validate_json(payload["result"])
        self._gone = payload["gone"]
        if payload.get("entry"):
            benchmark_adapter.adopt(self._config, report.nodeid, payload["entry"])

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        try:
            if self._json:
                ran_out = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
                complete = ran_out and not (
                    session.shouldstop or session.shouldfail or self.crashed
                )
                write_json(self._json, list(self._results.values()), complete=complete)
        except OSError as error:
            print(f"\nCould not write {self._json}: {error.strerror}.", file=sys.stderr)
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._config.option.collectonly:
            return
        terminalreporter.section("throughput")
        if not self._results:
            terminalreporter.line("No test was measured, so nothing was compared.", yellow=True)
        width = max(100, self._config.get_terminal_writer().fullwidth)
        for text, colour in terminal.summary(list(self._results.values()), self._gone, width):
            terminalreporter.line(text, **({colour: True} if colour else {}))
