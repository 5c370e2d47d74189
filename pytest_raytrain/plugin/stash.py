"""What the fixtures and the hooks keep for each other, on the config or on a test."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_raytrain.cluster.attached.node_watch import NodeWatch
    from pytest_raytrain.cluster.connection import ClusterConnection
    from pytest_raytrain.compare.partner import Partner
    from pytest_raytrain.compare.ref import Ref
    from pytest_raytrain.measure.measured_test import MeasuredTest
    from pytest_raytrain.model.result import Result
    from pytest_raytrain.storage.session import Storage

STORAGE: "pytest.StashKey[Storage]" = pytest.StashKey()
CONNECTION: "pytest.StashKey[ClusterConnection]" = pytest.StashKey()
MEASURED_TEST: "pytest.StashKey[MeasuredTest]" = pytest.StashKey()
EARLIER_KIND = pytest.StashKey[Callable[[], str | None]]()
"""It returns what the test's baseline or the other side was measured as."""
PARTNER: "pytest.StashKey[Partner]" = pytest.StashKey()
BENCHMARK = pytest.StashKey[object]()
"""This is pytest-benchmark's fixture, which `funcargs` lacks while fixtures are set up."""
AFTER_BODY = pytest.StashKey[Callable[[], None]]()
"""A fixture leaves a check here that is to fail the test itself, and not its teardown."""
UNAFFECTED = pytest.StashKey[list[str]]()
"""A test that --raytrain-affected skips has this. It lists the unpinned packages that differ."""
RUNS_SCRIPT = pytest.StashKey[bool]()
HELD = pytest.StashKey[list[list[pytest.TestReport]]]()
"""These are the reports of each test whose outcome waits for a comparison."""
KEEP_UNFINISHED: "pytest.StashKey[Callable[[str, Callable[[], Result]], None]]" = pytest.StashKey()
WORKERS_FOLDER = pytest.StashKey[Path]()
"""The workers of xdist share this folder with each other and with the controller."""
AGAINST: "pytest.StashKey[Ref]" = pytest.StashKey()
WHY_NO_INPUTS = pytest.StashKey[str]()
NODE_WATCH: "pytest.StashKey[NodeWatch]" = pytest.StashKey()
STARTING_ENV = pytest.StashKey[dict[str, str]]()
"""This is the environment from before any of the project's code ran."""
