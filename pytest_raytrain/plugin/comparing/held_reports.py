"""Holding back a test's reports until a comparison, after all other tests, gives its outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import TypeAdapter

from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.result import Result
from pytest_raytrain.plugin.marker import file_key
from pytest_raytrain.plugin.other_plugins import benchmark_adapter
from pytest_raytrain.plugin.stash import HELD
from pytest_raytrain.plugin.verdicts import Pending
from pytest_raytrain.report import comparing
from pytest_raytrain.text import plain_text

_STRICT_XPASS = "[XPASS(strict)] "
_CHANGES: TypeAdapter[InputChanges | None] = TypeAdapter(InputChanges | None)


def mark_pending(item: pytest.Item, report: pytest.TestReport, pending: Pending) -> None:
    """The report is of a call that passed so far."""
    report.raytrain_pending = {  # type: ignore[attr-defined]
        "file": file_key(item.path, item.config),
        "name": item.name,
        "baseline": pending.baseline and str(pending.baseline),
        "changes": _CHANGES.dump_json(pending.changes).decode(),
        "xfails_on_error": any(mark.kwargs.get("raises") for mark in item.iter_markers("xfail")),
    }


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
            sent = [
                config.hook.pytest_report_to_serializable(config=config, report=r) for r in held
            ]
            config.workeroutput.setdefault("raytrain_held", []).append(sent)
        elif held:
            config.stash.setdefault(HELD, []).append(held)


@dataclass
class HeldTest:
    reports: list[pytest.TestReport]
    """That of its call, and then that of its teardown unless the run was cut short."""

    @property
    def pending(self) -> dict[str, Any]:
        return dict(self.reports[0].raytrain_pending)

    @property
    def changes(self) -> InputChanges | None:
        return _CHANGES.validate_json(self.pending["changes"])

    @property
    def result(self) -> Result:
        return Result.model_validate_json(self.reports[0].raytrain["result"])

    def release(self, config: pytest.Config, result: Result, same_reason_as: str | None) -> None:
        call, *rest = self.reports
        self._set_outcome(call, result)
        if same_reason_as and call.failed:
            call.longrepr = comparing.same_reason(same_reason_as)
        result = result.but(outcome=call.outcome, unfinished=result.unfinished or not rest)
        if failed := [report for report in rest if report.failed]:
            in_teardown = Result.model_validate_json(failed[0].raytrain["result"]).failure
            failure = result.failure or in_teardown
            result = result.but(outcome="failed", teardown_failed=True, failure=failure)
        payloads = [report.raytrain for report in self.reports if hasattr(report, "raytrain")]
        entry = benchmark_adapter.entry_for(self.pending["name"], result, payloads[-1].get("entry"))
        for payload in payloads:
            payload |= {"result": result.model_dump_json(), "entry": None}
        payloads[-1]["entry"] = entry
        for report in self.reports:
            config.hook.pytest_runtest_logreport(report=report)
        config.hook.pytest_runtest_logfinish(nodeid=call.nodeid, location=call.location)

    def _set_outcome(self, call: pytest.TestReport, result: Result) -> None:
        """pytest took the call for a pass, and so an xfail mark for an unexpected one."""
        if result.outcome == "passed":
            return
        expected = vars(call).pop("wasxfail", None)
        if call.failed and str(call.longrepr).startswith(_STRICT_XPASS):
            expected = str(call.longrepr).removeprefix(_STRICT_XPASS)
        if result.outcome == "skipped":
            file, line, _ = call.location
            call.outcome, call.longrepr = "skipped", (file, (line or 0) + 1, result.note or "")
            return
        call.outcome, call.longrepr = "failed", plain_text(result.failure or "", keep="\n")
        if expected is not None and not self.pending["xfails_on_error"]:
            call.outcome, call.wasxfail = "skipped", expected
