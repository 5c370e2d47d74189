"""Gathers the results from the test reports, and writes the summary and the report files."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.result import Result
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.other_plugins import benchmark_adapter
from pytest_raytrain.plugin.output.job_outputs import keep_outputs
from pytest_raytrain.plugin.output.unfinished import FromWorkers
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.plugin.stash import AGAINST, WORKERS_FOLDER
from pytest_raytrain.report import formats, ranking, run, terminal
from pytest_raytrain.report.file import ReportFile
from pytest_raytrain.text import plain_text

_log = logging.getLogger(__name__)


class ReportingHooks:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = settings = config.stash[SETTINGS]
        self._results: dict[str, Result] = {}
        self._unfinished: dict[str, Callable[[], Result]] = {}
        self._from_workers: FromWorkers | None = None
        self._writing = threading.Lock()
        self._gone: list[str] = []
        self.crashed = False
        self._archive_note: str | None = None
        self._files: dict[str, ReportFile] = {}
        self._open("--raytrain-json", settings.json, formats.JSON)
        self._open("--raytrain-markdown", settings.markdown, formats.MARKDOWN)
        self._open("--raytrain-html", settings.html, formats.HTML)

    def expect_results(self) -> None:
        """Only a run with a measured test takes over the file that the environment names."""
        self._open("TEST_OUTPUT_JSON", self._settings.release, formats.RELEASE)

    def _open(self, option: str, path: Path | None, form: formats.Format) -> None:
        if path is None or option in self._files or self._config.option.collectonly:
            return
        summary = os.environ.get("GITHUB_STEP_SUMMARY") if form is formats.MARKDOWN else None
        is_summary = bool(summary and Path(summary).resolve() == path.resolve())
        file = ReportFile(path, form, shared=is_summary)
        try:
            file.begin()
        except OSError as error:
            raise pytest.UsageError(f"{option}: cannot write {path}: {error.strerror}.") from None
        self._files[option] = file
        stop_on_sigterm(self._config)

    def add(self, report: pytest.TestReport) -> None:
        payload: dict[str, Any] = report.raytrain
        self._results[report.nodeid] = Result.model_validate_json(payload["result"])
        self._gone = payload["gone"]
        if payload.get("entry"):
            benchmark_adapter.adopt(self._config, report.nodeid, payload["entry"])

    @property
    def so_far(self) -> list[Result]:
        return list(self._results.values())

    def update(self, results: Sequence[Result]) -> None:
        """Replaces the results of tests that have ended. The files get them at the run's end."""
        by_test = {result.nodeid: result for result in results}
        for nodeid, result in self._results.items():
            self._results[nodeid] = by_test.get(result.nodeid, result)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if self._from_workers is None:
            folder = self._config.stash[WORKERS_FOLDER]
            self._from_workers = FromWorkers(folder, self.keep_unfinished)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if result := self._results.get(nodeid):
            with self._writing:
                self._unfinished.pop(result.nodeid, None)
                self._add_to_files(result)

    def keep_unfinished(self, nodeid: str, make_result: Callable[[], Result]) -> None:
        with self._writing:
            if nodeid not in self._results:
                self._unfinished[nodeid] = make_result
                self._add_to_files(None)

    def _add_to_files(self, finished: Result | None) -> None:
        for file in self._files.values():
            try:
                file.add(finished, [make() for make in self._unfinished.values()])
            except OSError:  # It is written whole at the end, and a failure is reported then.
                _log.debug("Could not add to %s", file.path, exc_info=True)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        if self._from_workers:
            self._from_workers.close()
        for nodeid, make_result in self._unfinished.items():
            if nodeid not in self._results:
                self._results[nodeid] = make_result()
        ran_out = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        complete = ran_out and not (session.shouldstop or session.shouldfail or self.crashed)
        if run.fails_overall(self.so_far):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        for file in self._files.values():
            # Ray's release tools read success from their file, and no exit status.
            failed = file.format is formats.RELEASE and exitstatus != pytest.ExitCode.OK
            try:
                file.finish(self.so_far, complete=complete and not failed)
            except Exception as error:  # One file's failure costs no other.
                reason = error.strerror if isinstance(error, OSError) else repr(error)
                print(f"\nCould not write {file.path}: {reason}.", file=sys.stderr)
                session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR
        try:
            self._archive_note = keep_outputs(self._settings)
        except (OSError, RaytrainError) as error:
            print(f"\nCould not keep this job's files: {error}", file=sys.stderr)
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR
        results = self._results.items()
        measured = {nodeid for nodeid, result in results if result.observed.measurement}
        benchmark_adapter.leave_out_of_table(self._config, measured)
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._config.option.collectonly:
            return
        terminalreporter.section("throughput")
        if not self._results:
            terminalreporter.line("No test was measured, so nothing was compared.", yellow=True)
        width = max(100, self._config.get_terminal_writer().fullwidth)
        lines = terminal.summary(self.so_far, self._gone, width)
        if self._settings.script and AGAINST not in self._config.stash:  # One run has no verdict.
            lines = terminal.explanations(self.so_far, width, with_remarks=True)
        for text, colour in lines:
            terminalreporter.line(text, **({colour: True} if colour else {}))
        if self._settings.rank and not any(result.ranking for result in self.so_far):
            terminalreporter.line(ranking.NOTHING_RANKED, yellow=True)
        for acceptance in self._settings.accept:
            if not any(acceptance.matches(result.test) for result in self.so_far):
                text = f"The accepted pattern {acceptance.pattern} matches no measured test."
                terminalreporter.line(plain_text(text), yellow=True)
        if self._archive_note:
            terminalreporter.line(self._archive_note, yellow=True)
