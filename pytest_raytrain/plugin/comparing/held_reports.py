"""Holding back a test's reports until a comparison, after all other tests, gives its outcome."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pytest

from pytest_raytrain.judging.explaining import explain_unjudged
from pytest_raytrain.model.result import Result
from pytest_raytrain.plugin.gating.gated_test import Pending
from pytest_raytrain.plugin.marker import file_key
from pytest_raytrain.plugin.other_plugins import benchmark_adapter
from pytest_raytrain.plugin.output.unfinished import keep_unfinished
from pytest_raytrain.plugin.stash import HELD
from pytest_raytrain.report import comparing
from pytest_raytrain.text import plain_text

_STRICT_XPASS = "[XPASS(strict)] "


def mark_pending(
    item: pytest.Item, report: pytest.TestReport, result: Result, pending: Pending
) -> None:
    """Marks the report of a call that has passed so far, so that `holding` keeps it back."""
    test = HeldTest(
        result=result,
        pending=pending,
        file=file_key(item.path, item.config),
        name=item.name,
        xfails_on_error=any(mark.kwargs.get("raises") for mark in item.iter_markers("xfail")),
    )
    # xdist carries only built-in types from a worker to the controller.
    report.raytrain_pending = pickle.dumps(test)  # type: ignore[attr-defined]
    if result.observed.measurement:
        keep_unfinished(item.config, result.nodeid, test.uncompared_result)


class _HoldingHooks:
    """Stands in for a test's hooks, and keeps its reports from a pending one onwards."""

    def __init__(self, hooks: Any, held: list[pytest.TestReport]) -> None:
        self._hooks, self._held = hooks, held

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._held or hasattr(report, "raytrain_pending"):
            self._held.append(report)
        else:
            self._hooks.pytest_runtest_logreport(report=report)

    def pytest_runtest_logfinish(self, **arguments: object) -> None:
        if not self._held:
            self._hooks.pytest_runtest_logfinish(**arguments)


@contextmanager
def holding(item: pytest.Item) -> Iterator[None]:
    """No hook can keep a report from other plugins, so this comes between the test and them."""
    session, config, held = item.session, item.config, list[pytest.TestReport]()
    hooks_for = session.gethookproxy
    session.gethookproxy = lambda path: _HoldingHooks(hooks_for(path), held)  # type: ignore[assignment, method-assign, return-value]
    try:
        yield
    finally:
        del session.gethookproxy
        if held and hasattr(config, "workeroutput"):
            # An xdist worker may report only its present test, so the controller gets them last.
            serialize = config.hook.pytest_report_to_serializable
            sent = [serialize(config=config, report=report) for report in held]
            config.workeroutput.setdefault("raytrain_held", []).append(sent)
        elif held:
            config.stash.setdefault(HELD, []).append(held)


@dataclass(frozen=True, kw_only=True)
class HeldTest:
    """Holds all that the controller needs in order to compare a test and to report it."""

    result: Result
    pending: Pending
    file: str
    name: str
    xfails_on_error: bool
    reports: Sequence[pytest.TestReport] = ()
    """The first is of its call, and one of its teardown follows unless the run was cut short."""

    @staticmethod
    def of(reports: Sequence[pytest.TestReport]) -> "HeldTest":
        test: HeldTest = pickle.loads(vars(reports[0]).pop("raytrain_pending"))
        return replace(test, reports=reports)

    def uncompared_result(self) -> Result:
        if self.pending.replay:
            return self.pending.replay.not_run("The run was cut short.")
        return explain_unjudged(self.result)

    def release(self, config: pytest.Config, result: Result, same_reason_as: str | None) -> None:
        call, *teardown = self.reports
        self._set_outcome(call, result)
        if same_reason_as and call.failed:
            call.longrepr = comparing.same_reason(same_reason_as)
        is_unfinished = result.ending.unfinished or not teardown
        result = result.ended(outcome=call.outcome, unfinished=is_unfinished)
        if failed := [report for report in teardown if report.failed]:
            in_teardown = Result.model_validate_json(failed[0].raytrain["result"]).ending.failure
            failure = result.ending.failure or in_teardown
            result = result.ended(outcome="failed", teardown_failed=True, failure=failure)
        payloads = [report.raytrain for report in self.reports if hasattr(report, "raytrain")]
        entry = benchmark_adapter.entry_for(self.name, result, payloads[-1].get("entry"))
        for payload in payloads:
            payload |= {"result": result.model_dump_json(), "entry": None}
        payloads[-1]["entry"] = entry
        for report in self.reports:
            config.hook.pytest_runtest_logreport(report=report)
        config.hook.pytest_runtest_logfinish(nodeid=call.nodeid, location=call.location)

    def _set_outcome(self, call: pytest.TestReport, result: Result) -> None:
        """pytest took the call for a pass, and so an xfail mark for an unexpected one."""
        if result.ending.outcome == "passed":
            return
        expected = vars(call).pop("wasxfail", None)
        if call.failed and str(call.longrepr).startswith(_STRICT_XPASS):
            expected = str(call.longrepr).removeprefix(_STRICT_XPASS)
        if result.ending.outcome == "skipped":
            file, line, _ = call.location
            call.outcome = "skipped"
            call.longrepr = file, (line or 0) + 1, result.ending.note or ""
            return
        call.outcome, call.longrepr = "failed", plain_text(result.ending.failure or "", keep="\n")
        if expected is not None and not self.xfails_on_error:
            call.outcome, call.wasxfail = "skipped", expected
