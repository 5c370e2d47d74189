"""--raytrain-against: both sides run in other processes, and this one reports their verdicts."""

import itertools
import os
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from pytest_raytrain.compare.paired_runs import OTHER, OURS, PairedRuns
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import alternation
from pytest_raytrain.plugin import benchmark_adapter
from pytest_raytrain.plugin.hooks import is_measured
from pytest_raytrain.plugin.marker import blank_result, file_key, rules_of
from pytest_raytrain.plugin.side_setup import SideSetup
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.process.service import Service
from pytest_raytrain.results.result import Against
from pytest_raytrain.text import plain_text, plural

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
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._runs: dict[ComparedItem, PairedRuns] = {}
        self._pairs: Iterator[Against] | None = None
        self._against: Against | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self._sides = SideSetup(self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for place, item in enumerate(session.items):
            if not is_measured(item):
                continue
            assert item.parent
            stand_in = ComparedItem.from_parent(item.parent, name=item.name, original=item)
            session.items[place] = stand_in
            try:
                rules_of(item)
                self._runs[stand_in] = PairedRuns(stand_in.result, file_key(item.path, item.config))
            except RaytrainError as error:
                stand_in.result = stand_in.result.but(outcome="failed", failure=str(error))

    # Outside the test's own protocol, so that a time limit on tests does not count all the runs.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if isinstance(item, ComparedItem) and (runs := self._runs.get(item)):
            self._pairs = self._pairs or self._alternate()
            try:
                while not runs.settled:
                    self._against = next(self._pairs)
            except RaytrainError as error:
                raise pytest.UsageError(str(error)) from None
            assert self._against
            item.result = runs.result(self._against)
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

    def _alternate(self) -> Iterator[Against]:
        """Runs one more pair at each step, with all the tests that still need it."""
        stop_on_sigterm(self._config)
        # Its supervisor removes the folder even if we are killed.
        keeper = Service("The keeper of the other side's files")
        self._config.add_cleanup(keeper.stop)
        keeper.start(["sleep", "infinity"], os.environ, lambda: True)
        other, ours, against = self._sides.prepare(keeper.folder)
        collected: dict[int, list[str]] = {}
        for pair in itertools.count():
            for number in alternation.order(pair):
                side = (other, ours)[number]
                wanted = [runs for runs in self._runs.values() if not runs.settled]
                if not wanted:
                    continue
                self._say(f"Measuring {plural(len(wanted), 'test')} on {side.name}, run {pair + 1}")
                answer = side.run([runs.blank.test for runs in wanted])
                for runs in wanted:
                    runs.hear(number, side.name, answer, side.advice)
                collected.setdefault(number, answer.collected)
            theirs, here = collected.get(OTHER), collected.get(OURS)
            missing = sorted({*theirs} - {*here}) if theirs and here else []
            yield against.but(missing_tests=missing)

    def _say(self, text: str) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(text)
            reporter.flush()
