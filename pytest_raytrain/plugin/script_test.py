"""The one test that `raytrain run` has pytest collect. Its target comes in --raytrain-script."""

import json
from typing import Any

import pytest

from pytest_raytrain.cluster.handle import Cluster
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.throughput import Throughput


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    target = json.loads(metafunc.config.stash[SETTINGS].script or "{}")
    metafunc.parametrize("target", [target], ids=[target.get("path") or target.get("module")])


@pytest.mark.throughput(name="script")
def test_script(throughput: Throughput, ray_cluster: Cluster, target: dict[str, Any]) -> None:
    throughput.script(**target)
