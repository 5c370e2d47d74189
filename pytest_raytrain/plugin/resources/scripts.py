"""What a test, or `raytrain run`, gives the script that it runs."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.watch import Opened, OpenWatch, by_folder
from pytest_raytrain.plugin.input_hooks import recording
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.signals import abandon_run
from pytest_raytrain.plugin.stash import CONNECTION, EARLIER_KIND, RUNS_SCRIPT, STORAGE
from pytest_raytrain.sandbox.project_copy import ProjectCopy
from pytest_raytrain.scripts.host import ScriptHost


def script_host(request: pytest.FixtureRequest, *, in_place: bool = False) -> ScriptHost:
    config, settings = request.config, request.config.stash[SETTINGS]
    connection, is_a_test = request.node.stash.get(CONNECTION, None), not settings.script
    if is_a_test and connection is None:
        raise RaytrainError(
            "throughput.script gives the script a cluster of the test's shape. "
            "Add ray_cluster to the test's arguments."
        )
    request.node.stash[RUNS_SCRIPT] = True
    env = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    if not (in_place or settings.s3 == "aws"):  # Only there may it need the instance's role.
        env.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    needs_shared_place = is_a_test or settings.storage or settings.address
    has_place = connection and needs_shared_place
    return ScriptHost(
        root=settings.root,
        env=env,
        timeout_s=settings.timeout_s,
        give_up=partial(abandon_run, request.node),
        is_a_test=is_a_test,
        connection=connection,
        checkpoints=request.getfixturevalue("_raytrain_checkpoints") if has_place else None,
        writable=list(_own_places(request)) if has_place else [],
        earlier_kind=request.node.stash[EARLIER_KIND],
        renewing=partial(_renewing, config),
    )


def _own_places(request: pytest.FixtureRequest) -> Iterator[str]:
    """Yields the test's temporary folders, its store, and the places of its checkpoints."""
    yield str(request.getfixturevalue("tmp_path_factory").getbasetemp())
    if service := request.node.stash[CONNECTION].service:
        yield str(service.folder)
    folder = request.config.stash[SETTINGS].storage
    if folder and not folder.startswith("s3://"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        yield folder
    if storage := request.config.stash.get(STORAGE, None):
        yield f"s3://{storage.store.path('')}"


@contextlib.contextmanager
def _renewing(config: pytest.Config, copy: ProjectCopy) -> Iterator[None]:
    """Copying opens every file of the project, which makes none of them an input."""
    if (hooks := recording(config)) is None:
        copy.renew()
        yield
        return
    with hooks.recorder.recording(on=False):
        copy.renew()
    try:
        watch = OpenWatch(by_folder(copy.files))
    except OSError:
        hooks.recorder.note(Opened(lost_events=True))
        yield
        return
    with contextlib.closing(watch):
        try:
            yield
        finally:
            opened = watch.take()
            files = {Path(copy.at_home(str(file))) for file in opened.files}
            hooks.recorder.note(Opened(files, lost_events=opened.lost_events))
