"""Chooses where a test's trainers keep their checkpoints."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from pytest_raytrain.cluster.attached import attach
from pytest_raytrain.cluster.connection import ClusterConnection
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.train.checkpoints import Place


def checkpoint_place(
    request: pytest.FixtureRequest, connection: ClusterConnection, stack: ExitStack
) -> Place:
    """Returns a place that every node can reach. A folder lasts as long as `stack`."""
    uri = request.config.stash[SETTINGS].storage
    if uri and uri.startswith("s3://"):
        store: Place = request.getfixturevalue("_raytrain_store").store
        return store
    if not uri and connection.cluster.attached:
        connection.insist(attach.local_checkpoints_problem)
    # A cluster's own folder is removed even if pytest is killed.
    parent = uri or connection.folder or request.getfixturevalue("tmp_path_factory").getbasetemp()
    Path(parent).mkdir(parents=True, exist_ok=True)
    return stack.enter_context(
        tempfile.TemporaryDirectory(prefix="raytrain-", dir=parent, ignore_cleanup_errors=True)
    )
