"""In a side that stays alive beside the other: keep the order of tests, and wait for turns."""

import math
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import pytest

from pytest_raytrain.compare.turn_client import TurnClient
from pytest_raytrain.plugin.signals import abandon_run
from pytest_raytrain.plugin.stash import PARTNER
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.watchdog import watch


class SideTurns:
    def __init__(
        self,
        config: pytest.Config,
        client: TurnClient,
        order: Sequence[str],
        name: Callable[[pytest.Item], str],
    ) -> None:
        self._client, self._order, self._name = client, order, name
        self._dropped = False
        self._time_limit = math.inf
        config.stash[PARTNER] = client
        config.add_cleanup(client.close)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        session.items.sort(key=lambda item: self._order.index(self._name(item)))
        return (yield)

    # Innermost, so that the last test's outcome has been written.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._dropped = not self._client.may_begin(self._name(item))
        with watch(self._overdue, partial(abandon_run, item)):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self._dropped:
            pytest.skip("the comparison does not need it")

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool:
        """pytest-timeout's own timer would count the other side's turns."""
        self._time_limit = monotonic() + settings.timeout
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> bool:
        self._time_limit = math.inf
        return True

    def _overdue(self) -> str | None:
        return "The test is past its time limit." if monotonic() > self._time_limit else None
