"""Keeps Ray's log from burying the cause of a failed test."""

import pytest

from pytest_raytrain.errors import NotRecovered
from pytest_raytrain.plugin.stash import CONNECTION
from pytest_raytrain.train.failure_log import shortened
from pytest_raytrain.train.failures import worker_tracebacks

_SHORTENED = pytest.StashKey[bool]()


def shorten_logs(item: pytest.Item, report: pytest.TestReport, error: object) -> None:
    """pytest also shows the teardown's log, where Ray tells of the workers that we have ended."""
    if report.failed and item.stash.get(CONNECTION, None):
        item.stash[_SHORTENED] = True
        unexplained = not (isinstance(error, NotRecovered) or worker_tracebacks(error))
    elif report.when == "teardown" and _SHORTENED in item.stash:
        unexplained = False
    else:
        return
    report.sections = [
        (name, shortened(log, may_hold_cause=unexplained) if "stderr" in name else log)
        for name, log in report.sections
    ]
