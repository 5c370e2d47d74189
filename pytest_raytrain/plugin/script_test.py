"""The one test that `raytrain run` has pytest collect. Its wishes come in --raytrain-script."""

import json
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.output.progress import progress_of
from pytest_raytrain.plugin.resources.scripts import script_host
from pytest_raytrain.plugin.stash import MEASURED_TEST
from pytest_raytrain.sandbox.places import granted
from pytest_raytrain.scripts.single_run import Wishes, run_once
from pytest_raytrain.scripts.targets import target_of
from pytest_raytrain.throughput import Throughput


def _asked(config: pytest.Config) -> dict[str, Any]:
    return dict(json.loads(config.stash[SETTINGS].script or "{}"))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    asked = _asked(metafunc.config)
    name = asked.get("path") or asked.get("module")
    metafunc.parametrize("name", [name], ids=[name])


@pytest.mark.throughput(name="script")
def test_script(throughput: Throughput, request: pytest.FixtureRequest, name: str) -> None:
    asked = _asked(request.config)
    if asked["chooses_a_cluster"]:  # Otherwise the script starts the cluster that it asks for.
        request.getfixturevalue("ray_cluster")
    path, module, args = asked.get("path"), asked.get("module"), asked["args"]
    if asked["is_compared"]:
        throughput.script(path, args, module=module, count="input", writes=asked["writes"])
        return
    host = script_host(request, in_place=asked["in_place"])
    wishes = Wishes(
        in_place=asked["in_place"],
        writes=granted(asked["writes"]),
        for_s=asked["for_s"],
        is_profiled=request.config.stash[SETTINGS].profile != "never",
    )
    test, say = request.node.stash[MEASURED_TEST], progress_of(request.config).say
    outcome = run_once(test, host, target_of(path, module, args, host.root), wishes, say)
    if wishes.in_place:
        request.config.pluginmanager.register(_OwnStatus(outcome.status))
    if outcome.problem:
        raise RaytrainError(outcome.problem)


@dataclass(eq=False)
class _OwnStatus:
    """A scheduler would run a job again if the command failed only for its lack of figures."""

    status: int

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        session.exitstatus = self.status
