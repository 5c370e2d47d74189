"""--raytrain-against: a stand-in takes the place of each test that is sure to need both sides.

Any other measured test runs here first, which shows whether it reaches something that differs.
"""

import os
from collections.abc import Generator
from typing import Any

import pytest

from pytest_raytrain.compare.ref import Ref
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.current import InputsUnknown
from pytest_raytrain.plugin.comparing.held_reports import holding, mark_pending
from pytest_raytrain.plugin.gating.gated_test import Pending
from pytest_raytrain.plugin.input_hooks import current_inputs
from pytest_raytrain.plugin.marker import blank_result, rules_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.selection import is_measured
from pytest_raytrain.plugin.stash import AGAINST, UNAFFECTED

_FUNCTION_ATTRIBUTES = {"callspec", "cls", "fixturenames", "funcargs", "function", "instance"}
_FUNCTION_ATTRIBUTES |= {"module", "obj", "originalname"}


class ComparedItem(pytest.Item):
    """Stands in for a measured test, without its fixtures."""

    def __init__(self, *, original: pytest.Item, pending: Pending, **arguments: Any) -> None:
        super().__init__(nodeid=original.nodeid, **arguments)
        self.original, self.pending = original, pending
        self.own_markers += [mark for mark in original.own_markers if mark.name == "xfail"]

    def __getattr__(self, name: str) -> Any:
        """A host's hooks may take every item for a test function."""
        if name in _FUNCTION_ATTRIBUTES:
            return getattr(self.original, name)
        raise AttributeError(name)

    def runtest(self) -> None:
        try:
            rules_of(self.original)
        except RaytrainError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        return self.original.reportinfo()


class AgainstHooks:
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Refuses at once what can never work."""
        stash = session.config.stash
        settings, commit = stash[SETTINGS], None
        if (python := settings.against_python) and python.is_dir():
            python /= "bin/python"
        if python and not (python.is_file() and os.access(python, os.X_OK)):
            raise pytest.UsageError(f"--raytrain-against-python: there is no program {python}.")
        if ref := settings.against:
            try:
                repository = Repository.around(settings.root)
                commit = repository.commit_of(ref)
                repository.entries_in(commit)  # A submodule may lack its part of that.
                accept = (*settings.accept, *repository.acceptances(commit))
            except RaytrainError as error:
                raise pytest.UsageError(f"--raytrain-against={ref}: {error}") from None
            stash[SETTINGS] = settings._replace(accept=accept)
        name = " in ".join(str(part) for part in (settings.against, python) if part)
        stash[AGAINST] = Ref(name, commit, python)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for index, item in enumerate(session.items):
            if is_measured(item) and (pending := _known_to_differ(item)):
                assert item.parent
                session.items[index] = ComparedItem.from_parent(
                    item.parent, name=item.name, original=item, pending=pending
                )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not isinstance(item, ComparedItem):
            return (yield)
        with holding(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, ComparedItem) and (call.when == "call" or call.excinfo):
            result = blank_result(item.original)
            if call.excinfo:
                failure = str(call.excinfo.value) if report.failed else None
                result = result.ended(outcome=report.outcome, failure=failure)
            else:
                mark_pending(item, report, result, item.pending)
            report.raytrain = {"result": result.model_dump_json(), "gone": []}  # type: ignore[attr-defined]
        return report


def _known_to_differ(item: pytest.Item) -> Pending | None:
    """Goes by what the test's imports reach, and returns None if it must run here to tell."""
    if UNAFFECTED in item.stash:
        return None
    ref = item.config.stash[AGAINST]
    if ref.python or item.config.stash[SETTINGS].replay == "always":
        return Pending()
    try:
        changes = ref.changes(current_inputs(item))
    except InputsUnknown:
        return Pending()
    return None if changes and changes.is_unchanged else Pending(changes=changes)
