"""What the fixtures and the hooks keep for each other, on the config or on a test."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_raytrain.cluster.connection import ClusterConnection
    from pytest_raytrain.measure.measured_test import MeasuredTest, Partner
    from pytest_raytrain.storage.session import Storage

STORAGE: "pytest.StashKey[Storage]" = pytest.StashKey()
CONNECTION: "pytest.StashKey[ClusterConnection]" = pytest.StashKey()
MEASURED_TEST: "pytest.StashKey[MeasuredTest]" = pytest.StashKey()
PARTNER: "pytest.StashKey[Partner]" = pytest.StashKey()
BENCHMARK = pytest.StashKey[object]()
"""pytest-benchmark's fixture. A test's `funcargs` lack it while its other fixtures are set up."""
AFTER_BODY = pytest.StashKey[Callable[[], None]]()
"""A fixture's check that is to fail the test itself, and not its teardown."""
RUNS_SCRIPT = pytest.StashKey[bool]()
