"""What a test's workers open on an attached cluster, whose nodes the driver's watch cannot see."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import ray

from pytest_raytrain.cluster.on_node import live_nodes, on_node
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import Installed
from pytest_raytrain.inputs.project import Project, walk
from pytest_raytrain.inputs.watch import Opened, OpenWatch, by_folder
from pytest_raytrain.process.user_code import is_installed

_ANSWER_S = 120


class _Report(NamedTuple):
    opened: Opened
    copies: list[Path]
    """The folders in which the node has the code that the job sent."""
    versions: dict[str, str]


class _Watcher:
    def __init__(self, files: list[Path]) -> None:
        """A node may also have the project itself, in its image or on a shared disk."""
        paths = {Path(entry).resolve() for entry in sys.path}
        self._copies = [
            path
            for path in paths
            if "runtime_resources" in path.parts and not is_installed(str(path))
        ]
        sent = [file for copy in self._copies for file in walk(copy)]
        self._watch = OpenWatch(by_folder([*files, *sent]))

    def start(self) -> None:
        self._watch.take()

    def report(self) -> _Report:
        return _Report(self._watch.take(), self._copies, Installed().versions)


class NodeWatch:
    """Watches every node, with actors that end with the test's job."""

    def __init__(self, project: Project) -> None:
        self._project, self._job = project, ray.get_runtime_context().get_job_id()
        actor, files = ray.remote(_Watcher), list(project.files)
        self._watchers: dict[str, Any] = {
            node: actor.options(**on_node(node)).remote(files) for node in _node_ids()
        }
        # A node that cannot be watched shows in `take`, and is no reason to fail the test.
        started = [watcher.start.remote() for watcher in self._watchers.values()]
        ray.wait(started, num_returns=len(started), timeout=_ANSWER_S)

    def take(self) -> tuple[Opened, dict[str, str]]:
        """Returns what was opened, and the versions of the nodes' packages.

        It raises RaytrainError unless every node was watched throughout.
        """
        if not ray.is_initialized() or ray.get_runtime_context().get_job_id() != self._job:
            raise RaytrainError("the test connected to the attached cluster anew")
        if _node_ids() != self._watchers.keys():
            raise RaytrainError("the attached cluster gained or lost a node during the test")
        asked = [watcher.report.remote() for watcher in self._watchers.values()]
        try:
            reports: list[_Report] = ray.get(asked, timeout=_ANSWER_S)
        except ray.exceptions.RayError:
            raise RaytrainError("a node of the attached cluster could not be watched") from None
        opened, versions = Opened(), dict[str, set[str]]()
        for report in reports:
            opened.add(self._at_home(report))
            for name, version in report.versions.items():
                versions.setdefault(name, set()).add(version)
        return opened, {
            name: " and ".join(sorted(alternatives)) for name, alternatives in versions.items()
        }

    def _at_home(self, report: _Report) -> Opened:
        """Returns what the node opened, with the project's own paths for those of its copies."""
        opened = report.opened
        for copy in report.copies:
            for file in [file for file in opened.files if file.is_relative_to(copy)]:
                opened.files.update(self._project.ending_with(file.relative_to(copy)))
        return opened


def _node_ids() -> set[str]:
    return {node["NodeID"] for node in live_nodes()}
