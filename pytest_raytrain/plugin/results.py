"""Gathers the results from the test reports, and writes the summary and the report files."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from pytest_raytrain.plugin import benchmark_adapter, report_files
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.report import terminal
from pytest_raytrain.report.result import Result


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = config.stash[SETTINGS]
        self._results: dict[str, Result] = {}
        self._gone: list[str] = []
        self.crashed = False
        self._files: list[report_files.ReportFile] = []
        self._release: report_files.ReportFile | None = None
        for file in report_files.asked_for(self._settings):
            self._open(file)

    def expect_results(self) -> None:
        """Only a run with a measured test takes over the file that the environment names."""
        if self._release is None and (file := report_files.release_file(self._settings)):
            self._release = file
            self._open(file)

    def _open(self, file: report_files.ReportFile) -> None:
        """Written now, so that a run which is killed does not leave the last one's as its own."""
        if self._config.option.collectonly:
            return
        try:
            file.write([], complete=False, last=False)
        except OSError as error:
            message = f"{file.option}: cannot write {file.path}: {error.strerror}."
            raise pytest.UsageError(message) from None
        self._files.append(file)
        stop_on_sigterm(self._config)

    def add(self, report: pytest.TestReport) -> None:
        payload: dict[str, Any] = report.raytrain
        self._results[report.nodeid] = Result.model_validate_json(payload["result"])
        self._gone = payload["gone"]
        if payload.get("entry"):
            benchmark_adapter.adopt(self._config, report.nodeid, payload["entry"])
        self._write(complete=False, last=False)

    def _write(self, *, complete: bool, last: bool, passed: bool = False) -> list[str]:
        """What went wrong. One file's failure costs no other."""
        failures = []
        for file in self._files:
            whole = complete and (passed or file is not self._release)
            try:
                file.write(list(self._results.values()), complete=whole, last=last)
            except Exception as error:
                reason = error.strerror if isinstance(error, OSError) else repr(error)
                failures.append(f"Could not write {file.path}: {reason}.")
        return failures

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        ran_out = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        complete = ran_out and not (session.shouldstop or session.shouldfail or self.crashed)
        for failure in self._write(complete=complete, last=True, passed=not exitstatus):
            print(f"\n{failure}", file=sys.stderr)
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
