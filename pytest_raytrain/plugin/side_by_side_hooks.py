"""--raytrain-against: both sides run in other processes, and this one reports their verdicts."""

import os
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from pytest_raytrain.compare.paired_runs import PairedRuns
from pytest_raytrain.compare.repository import Repository
from pytest_raytrain.compare.sides import SideBySide
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.accepting import TRAILER, Acceptance
from pytest_raytrain.plugin import benchmark_adapter
from pytest_raytrain.plugin.hooks import is_measured
from pytest_raytrain.plugin.marker import blank_result, file_key, rules_of
from pytest_raytrain.plugin.options import SETTINGS, Settings
from pytest_raytrain.plugin.side_setup import SideSetup
from pytest_raytrain.text import plain_text

_OF_FUNCTIONS = {"callspec", "cls", "fixturenames", "funcargs", "function", "instance", "module"}
_OF_FUNCTIONS |= {"obj", "originalname"}


class ComparedItem(pytest.Item):
    """Stands in for a measured test, without its fixtures."""

    def __init__(self, *, original: pytest.Item, **arguments: Any) -> None:
        super().__init__(nodeid=original.nodeid, **arguments)
        self.original = original
        self.own_markers += [mark for mark in original.own_markers if mark.name == "xfail"]
        self.result = blank_result(original)

    def __getattr__(self, name: str) -> Any:
        """A host's hooks may take every item for a test function."""
        if name in _OF_FUNCTIONS:
            return getattr(self.original, name)
        raise AttributeError(name)

    def runtest(self) -> None:
        if self.result.outcome == "skipped":
            pytest.skip(self.result.note or "")
        if self.result.outcome == "failed":
            pytest.fail(plain_text(self.result.failure or "", keep="\n"), pytrace=False)

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        return self.original.reportinfo()


class SideBySideHooks:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._runs: dict[ComparedItem, PairedRuns] = {}
        self._comparison: SideBySide | None = None
        self._settings = settings
        self._commit: str | None = None
        self._python = self._settings.against_python
        if self._python and self._python.is_dir():
            self._python /= "bin/python"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Refuses at once what can never work."""
        if self._python and not (self._python.is_file() and os.access(self._python, os.X_OK)):
            raise pytest.UsageError(
                f"--raytrain-against-python: there is no program {self._python}."
            )
        if ref := self._settings.against:
            try:
                repository = Repository.around(self._settings.root)
                self._commit = repository.commit_of(ref)
                accept = (*self._settings.accept, *_trailers(repository, self._commit))
            except RaytrainError as error:
                raise pytest.UsageError(f"--raytrain-against={ref}: {error}") from None
            self._config.stash[SETTINGS] = self._settings._replace(accept=accept)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for place, item in enumerate(session.items):
            if not is_measured(item):
                continue
            assert item.parent
            stand_in = ComparedItem.from_parent(item.parent, name=item.name, original=item)
            session.items[place] = stand_in
            try:
                file, accept = file_key(item.path, item.config), rules_of(item).accept
                self._runs[stand_in] = PairedRuns(stand_in.result, file, accept=accept)
            except RaytrainError as error:
                stand_in.result = stand_in.result.but(outcome="failed", failure=str(error))

    # Outside the test's own protocol, so that a time limit on tests does not count all the runs.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if isinstance(item, ComparedItem) and (runs := self._runs.get(item)):
            try:
                self._comparison = self._comparison or self._prepare()
                item.result = self._comparison.result(runs)
            except RaytrainError as error:
                raise pytest.UsageError(str(error)) from None
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, ComparedItem) and (call.when == "call" or not report.passed):
            result = item.result.but(outcome=report.outcome)
            entry = benchmark_adapter.entry_for(item.name, result)
            report.raytrain = {"result": result.model_dump_json(), "gone": [], "entry": entry}  # type: ignore[attr-defined]
        return report

    def _prepare(self) -> SideBySide:
        name = " in ".join(str(part) for part in (self._settings.against, self._python) if part)
        sides = SideSetup(self._config).prepare(name, self._commit, self._python)
        return SideBySide(sides, self._runs.values(), self._say)

    def _say(self, text: str) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(text)
            reporter.flush()


def _trailers(repository: Repository, since: str) -> Iterator[Acceptance]:
    for commit, text in repository.trailers(TRAILER, since):
        try:
            yield Acceptance.from_trailer(text)
        except ValueError as error:
            raise RaytrainError(f"commit {commit} has `{TRAILER}:{text}`; {error}.") from None
