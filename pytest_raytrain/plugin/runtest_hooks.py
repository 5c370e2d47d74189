"""The hooks around each test, in a run that uses our fixtures. The verdict rides on the report."""

import traceback
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_raytrain.errors import RayLacks, RaytrainError
from pytest_raytrain.model.result import Result
from pytest_raytrain.plugin.comparing.held_reports import holding, mark_pending
from pytest_raytrain.plugin.gating.gated_test import GatedTest
from pytest_raytrain.plugin.gating.stale_baselines import stale_baselines
from pytest_raytrain.plugin.marker import blank_result, key_of, rules_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.other_plugins import benchmark_adapter
from pytest_raytrain.plugin.other_plugins.plain_benchmarks import measure_calls
from pytest_raytrain.plugin.other_plugins.time_limit import TIME_LIMIT
from pytest_raytrain.plugin.other_plugins.xdist_lock import machine_lock
from pytest_raytrain.plugin.output.errors import message_of, without_our_frames, without_secrets
from pytest_raytrain.plugin.output.failure_logs import shorten_logs
from pytest_raytrain.plugin.output.log_warnings import LogWarnings
from pytest_raytrain.plugin.output.progress import progress_of
from pytest_raytrain.plugin.resources.services import services_of
from pytest_raytrain.plugin.signals import abandon_run
from pytest_raytrain.plugin.stash import (
    AFTER_BODY,
    BENCHMARK,
    CONNECTION,
    EARLIER_KIND,
    MEASURED_TEST,
    STORAGE,
)
from pytest_raytrain.plugin.suites import check_overrides
from pytest_raytrain.process.environment import despite_imports
from pytest_raytrain.process.stacks.whereabouts import own_code
from pytest_raytrain.process.watchdog import watch
from pytest_raytrain.ray_compat.datasets.lines import noting_lines
from pytest_raytrain.text import plain_text
from pytest_raytrain.train.failures import worker_tracebacks

_MEASURED_NOTHING = (
    "This test is gated on throughput, but measured nothing. Call throughput(), its ingest(), "
    "stream(), fit(), job() or script(), train_faults.run(), or, with the marker, benchmark()."
)


class RuntestHooks:
    def __init__(
        self,
        session: pytest.Session,
        collected: Sequence[pytest.Item],
        measured: Sequence[pytest.Item],
        selected: Sequence[pytest.Item],
    ) -> None:
        self._config = session.config
        self._measured = set(measured)
        self._tests = defaultdict(set)
        for item in measured:
            self._tests[key_of(item)].add(item.nodeid)
        self._stale = stale_baselines(session, collected, len(selected))
        self._worker: dict[str, Any] | None = getattr(self._config, "workerinput", None)
        self._lock_folder: Path | None = None
        self._in_body = False
        """A report that is made while the test's body runs is a subtest's."""
        self._all_passed = True
        """Whether all the present test's reports so far have passed."""
        LogWarnings(self._config)
        self._test: GatedTest | None = None
        """This is the present test, if that is measured."""
        if self._worker and self._measured.intersection(selected):
            self._lock_folder = Path(self._worker["raytrain_locks"])
            self._lock_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            others = [item for item in selected if item not in self._measured]
            if not any("benchmark" in getattr(item, "fixturenames", ()) for item in others):
                benchmark_adapter.take_back_warning(self._config)
        self._bad_override = check_overrides(self._config, collected, selected)
        # xdist shows a worker's usage error as a crash, so there each test says it instead.
        if self._bad_override and not self._worker and not session.testsfailed:
            raise pytest.UsageError(self._bad_override)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._test = None
        with ExitStack() as stack:
            if self._lock_folder and not self._config.stash[SETTINGS].counts:
                stack.enter_context(machine_lock(self._lock_folder, alone=item in self._measured))
            if item in self._measured:
                stack.enter_context(holding(item))
                stack.enter_context(noting_lines())
            return (yield)

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(
        self, item: pytest.Item, settings: Any
    ) -> Generator[None, object, object]:
        item.stash[TIME_LIMIT] = settings
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if self._bad_override:
            raise RaytrainError(self._bad_override)
        if item in self._measured and isinstance(item, pytest.Function):
            rules_of(item)  # A mistake in the marker is not to wait for a cluster.
            self._test = GatedTest(item)
            item.stash[MEASURED_TEST] = self._test.measuring
            item.stash[EARLIER_KIND] = self._test.earlier_kind
            key = self._test.result.test
            if len(sharing := self._tests[key]) > 1:
                raise RaytrainError(
                    f"Several tests would share the baseline {key}: {', '.join(sorted(sharing))}. "
                    "Give each its own name= in the throughput marker."
                )
        with despite_imports(), _watched(item):
            yield
        if item in self._measured and "benchmark" in (fixtures := getattr(item, "funcargs", {})):
            benchmark_adapter.check_origin(fixtures["benchmark"])

    @pytest.hookimpl(specname="pytest_runtest_setup")
    def pytest_runtest_setup_cluster(self, item: pytest.Item) -> None:
        """Starts the cluster after the marks that skip a test, and before its fixtures."""
        if "_raytrain_store" in getattr(item, "fixturenames", ()):
            services_of(self._config).start_cluster_for(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        test = self._test
        benchmark = getattr(item, "funcargs", {}).get("benchmark")
        is_plain_benchmark = benchmark is not None and BENCHMARK not in item.stash
        if test and is_plain_benchmark and not self._config.stash[SETTINGS].disabled:
            item.stash[BENCHMARK] = benchmark
            benchmark_adapter.enable(self._config, benchmark)
            measure_calls(benchmark, test.measuring, rules_of(item).max_rounds)
        self._in_body = True
        try:
            with despite_imports(), _watched(item):
                yield
                if check := item.stash.get(AFTER_BODY, None):
                    check()
        except BaseException as error:
            self._all_passed = False
            if isinstance(error, RayLacks):
                pytest.skip(str(error))
            if test and isinstance(error, KeyboardInterrupt):
                test.keep_rounds_so_far()
            raise
        finally:
            self._in_body = False
            if test:
                self._after_the_body(test)
        if test and test.result.ending.failure:
            pytest.fail(plain_text(test.result.ending.failure, keep="\n"), pytrace=False)

    def _after_the_body(self, test: GatedTest) -> None:
        settings = self._config.stash[SETTINGS]
        progress_of(self._config).show("")
        if settings.disabled:
            test.result = test.result.ended(note="not measured, because of --benchmark-disable")
        elif self._all_passed and not test.measuring.has_measured:
            test.result = test.result.ended(note="measured nothing", failure=_MEASURED_NOTHING)
        elif self._all_passed and not settings.is_side:
            test.gate()
        else:
            test.end_without_a_verdict()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        error = call.excinfo.value if call.excinfo else None
        in_full = self._config.getoption("fulltrace", False)  # The terminal plugin may be off.
        if call.excinfo and not in_full:
            call.excinfo = without_our_frames(call.excinfo)
        report = yield
        if isinstance(error, RaytrainError) and report.failed and not in_full:
            # The message is the whole story; our own frames would only hide it.
            assert call.excinfo
            report.longrepr = call.excinfo.getrepr(style="value", chain=False)
        if report.failed and (tracebacks := worker_tracebacks(error)):
            # The driver's own traceback only says that it was waiting.
            report.longrepr = f"{tracebacks}\n\nThe driver was in:\n{_own_frames(call)}"
        if not in_full:
            shorten_logs(item, report, error)
        if (storage := self._config.stash.get(STORAGE, None)) and storage.found:
            report.raytrain_images = plain_text(storage.found)  # type: ignore[attr-defined]
        if self._in_body:
            self._all_passed &= not report.failed
        elif item in self._measured:
            self._all_passed = report.passed and (self._all_passed or call.when == "setup")
            self._attach_result(item, report, error)
            if self._test and self._test.pending and call.when == "call" and not error:
                mark_pending(item, report, self._test.result, self._test.pending)
        return report

    def _attach_result(
        self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None
    ) -> None:
        if report.when == "setup" and report.passed:
            return
        test = self._test
        if test and report.when == "teardown" and self._all_passed:
            try:
                test.save()
            except RaytrainError as refusal:
                report.outcome, report.longrepr = "failed", str(refusal)
        if (
            report.when == "teardown"
            and report.passed
            and not (test and test.result.observed.measurement)
        ):
            return
        result = _with_outcome(test.result if test else blank_result(item), item, report, error)
        payload: dict[str, object] = {"result": result.model_dump_json(), "gone": self._stale}
        if test:
            test.result = result
        if result.observed.measurement:
            benchmark_adapter.publish(self._config, item.stash[BENCHMARK], result)
            if (self._worker or (test and test.pending)) and report.when == "teardown":
                payload["entry"] = benchmark_adapter.withdraw(self._config, item.stash[BENCHMARK])
        report.raytrain = payload  # type: ignore[attr-defined]


def _with_outcome(
    result: Result, item: pytest.Item, report: pytest.TestReport, error: BaseException | None
) -> Result:
    if report.when == "teardown" and report.passed:
        return result
    result = result.ended(outcome=report.outcome, teardown_failed=report.when == "teardown")
    if report.failed and not result.ending.failure:
        failure = message_of(error) if error else report.longreprtext
        result = result.ended(failure=without_secrets(failure, item, error))
    if not report.passed and result.decision.verdict is None and result.ending.note is None:
        return result.ended(note=without_secrets(_why_not_judged(report), item))
    return result


def _watched(item: pytest.Item) -> AbstractContextManager[None]:
    """Fail a test, or one of its fixtures, that waits on what its cluster or store cannot give."""
    fixtures = getattr(item, "fixturenames", ())
    uses_store = "_raytrain_store" in fixtures
    if not uses_store and "_raytrain_connect" not in fixtures:
        return nullcontext()

    def trouble() -> str | None:
        # They are looked up each time, since during setup they do not exist yet.
        connection = item.stash.get(CONNECTION, None)
        storage = item.config.stash.get(STORAGE, None) if uses_store else None
        return (connection.trouble() if connection else None) or (
            storage.trouble() if storage else None
        )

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
