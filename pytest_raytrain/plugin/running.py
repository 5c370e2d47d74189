"""The hooks around each test, in a run that uses our fixtures. The verdict rides on the report."""

import traceback
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin import benchmark_adapter
from pytest_raytrain.plugin.fixtures import AFTER_BODY, LEASE, STORAGE
from pytest_raytrain.plugin.inventory import gone_baselines
from pytest_raytrain.plugin.marker import key_of
from pytest_raytrain.plugin.signals import abandon_run
from pytest_raytrain.plugin.suites import check_overrides
from pytest_raytrain.plugin.trial import TRIAL, Trial
from pytest_raytrain.plugin.turns import turn
from pytest_raytrain.process.environment import despite_imports
from pytest_raytrain.process.watchdog import own_code, watch
from pytest_raytrain.report.messages import printable
from pytest_raytrain.report.result import Result
from pytest_raytrain.train.failures import without_false_leads, worker_tracebacks


class Running:
    def __init__(
        self,
        session: pytest.Session,
        collected: Sequence[pytest.Item],
        measured: Sequence[pytest.Item],
        selected: Sequence[pytest.Item],
        *,
        skipped_a_file: bool,
    ) -> None:
        self._config = session.config
        self._measured = set(measured)
        self._tests = defaultdict(set)
        for item in measured:
            self._tests[key_of(item)].add(item.nodeid)
        self._gone = gone_baselines(
            session, collected, self._tests, len(selected), skipped_a_file=skipped_a_file
        )
        self._worker: dict[str, Any] | None = getattr(self._config, "workerinput", None)
        self._turns: Path | None = None
        # While a test's body runs: the reports that it makes itself.
        self._subtests: list[pytest.TestReport] | None = None
        if self._worker and self._measured.intersection(selected):
            self._turns = Path(self._worker["raytrain_turns"])
            self._turns.mkdir(mode=0o700, parents=True, exist_ok=True)
            others = [item for item in selected if item not in self._measured]
            if not any("benchmark" in getattr(item, "fixturenames", ()) for item in others):
                benchmark_adapter.take_back_warning(self._config)
        self._bad_override = check_overrides(self._config, collected, selected)
        # xdist shows a worker's usage error as a crash, so there each test says it instead.
        if self._bad_override and not self._worker and not session.testsfailed:
            raise pytest.UsageError(self._bad_override)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._turns is None:
            return (yield)
        with turn(self._turns, alone=item in self._measured):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if self._bad_override:
            raise RaytrainError(self._bad_override)
        if item in self._measured and isinstance(item, pytest.Function):
            trial = item.stash[TRIAL] = Trial(item)
            key = trial.result.test
            if len(sharing := self._tests[key]) > 1:
                raise RaytrainError(
                    f"Several tests would share the baseline {key}: {', '.join(sorted(sharing))}. "
                    "Give each its own name= in the throughput marker."
                )
        with despite_imports(), _watched(item):
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        trial = item.stash.get(TRIAL, None)
        fixtures = getattr(item, "fixturenames", ())
        subtests: list[pytest.TestReport] = []
        try:
            with ExitStack() as stack:
                self._subtests = subtests
                stack.callback(setattr, self, "_subtests", None)
                stack.enter_context(despite_imports())
                stack.enter_context(_watched(item))
                if trial and "benchmark" in fixtures and "_raytrain_throughput" not in fixtures:
                    stack.enter_context(trial.plain_benchmark())
                yield
                if check := item.stash.get(AFTER_BODY, None):
                    check()
        except BaseException:
            if trial:
                trial.conclude(passed=False)
            raise
        if trial:
            trial.conclude(passed=not any(report.failed for report in subtests))
            if trial.result.failure:
                pytest.fail(trial.result.failure, pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo and call.excinfo.value
        if isinstance(error, RaytrainError) and report.failed and not self._config.option.fulltrace:
            # The message is the whole story; our own frames would only hide it.
            assert call.excinfo
            report.longrepr = call.excinfo.getrepr(style="value", chain=False)
        if report.failed and (tracebacks := worker_tracebacks(error)):
            # The driver's own traceback only says that it was waiting.
            report.longrepr = f"{tracebacks}\n\nThe driver was in:\n{_own_frames(call)}"
        if report.failed and (lease := item.stash.get(LEASE, None)) and not lease.cluster.attached:
            report.sections = [(name, without_false_leads(log)) for name, log in report.sections]
        if self._subtests is not None:
            self._subtests.append(report)
        elif item in self._measured and (call.when == "call" or not report.passed):
            report.raytrain = self._payload(item, report, error)  # type: ignore[attr-defined]
        return report

    def _payload(self, item: pytest.Item, report: pytest.TestReport, error: object) -> object:
        trial = item.stash.get(TRIAL, None)
        result = trial.result if trial else Result(test=key_of(item), nodeid=item.nodeid)
        changes: dict[str, object] = {"outcome": report.outcome}
        if report.failed and not result.failure:
            changes["failure"] = printable(
                worker_tracebacks(error) or str(error or report.longreprtext)
            )
        if result.verdict is None and result.note is None:
            changes["note"] = _why_not_judged(report)
        payload = {
            "result": result.model_copy(update=changes).model_dump_json(),
            "gone": self._gone,
        }
        if self._worker and trial and trial.benchmark and report.when == "call":
            return payload | {"entry": benchmark_adapter.withdraw(self._config, trial.benchmark)}
        return payload


def _watched(item: pytest.Item) -> AbstractContextManager[None]:
    """Fail a test, or one of its fixtures, that waits on what its cluster or store cannot give."""
    fixtures = getattr(item, "fixturenames", ())
    uses_store = "_raytrain_store" in fixtures
    if not uses_store and "_raytrain_lease" not in fixtures:
        return nullcontext()

    def trouble() -> str | None:
        # Looked up each time, since during setup they do not exist yet.
        lease = item.stash.get(LEASE, None)
        storage = item.config.stash.get(STORAGE, None) if uses_store else None
        return (lease.trouble() if lease else None) or (storage.trouble() if storage else None)

    return watch(trouble, partial(abandon_run, item))


def _own_frames(call: pytest.CallInfo[None]) -> str:
    assert call.excinfo
    return own_code(traceback.extract_tb(call.excinfo.tb))


def _why_not_judged(report: pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return "expected to fail"
    if report.skipped and isinstance(report.longrepr, tuple):
        return f"skipped ({report.longrepr[2].removeprefix('Skipped: ')})"
    return "failed before the gate"
