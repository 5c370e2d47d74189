"""Starts the nodes of a local cluster, and carries out the requests of `node_changes`.

Usage: nodes.py FOLDER COUNT NODE, where NODE is JSON with Ray's arguments for each node.
It writes the cluster's address into the folder, and exits if a node dies that was not allowed to.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from ray.cluster_utils import Cluster

from pytest_raytrain.cluster.node_changes import ADDRESS, DRAINING, JOIN, LOST, REPLACING, RESTORE
from pytest_raytrain.ray_compat import core, forks


class _Nodes:
    def __init__(self, folder: Path, count: int, arguments: dict[str, Any]) -> None:
        self._folder, self._count, self._arguments = folder, count, arguments
        self._cluster = Cluster()
        self._nodes: list[Any] = []
        """The oldest node comes first, and is the head."""

    def run(self) -> None:
        self._restore()
        draft = self._folder / f"{ADDRESS}.tmp"
        draft.write_text(self._cluster.address)
        draft.replace(self._folder / ADDRESS)
        while True:
            for node in list(self._nodes):
                self._check_alive(node)
            for request in self._folder.glob(f"{JOIN}*"):
                self._add()
                request.unlink()
            if self._has_file(RESTORE):
                self._restore()
                (self._folder / RESTORE).unlink()
            time.sleep(0.25)

    def _check_alive(self, node: Any) -> None:
        for name, process in node.dead_processes():
            if name == "raylet" and node != self._nodes[0] and self._has_file(REPLACING):
                self._remove(node)
                if not self._has_file(LOST + node.node_id):
                    self._add()
                return
            if name in ("raylet", "gcs_server"):
                sys.exit(f"Ray's {name} exited with status {process.returncode}.")

    def _restore(self) -> None:
        for node in [node for node in self._nodes if self._has_file(DRAINING + node.node_id)]:
            self._remove(node)
        for node in self._nodes[self._count :]:
            self._remove(node)
        while len(self._nodes) < self._count:
            self._add()

    def _add(self) -> None:
        launcher: Any = core.launched_by(forks.LAUNCHER)
        node = self._cluster.add_node(
            **self._arguments,
            **launcher,
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            # The autoscaler has nothing to scale here, and would take CPU from the rounds.
            no_monitor=True,
        )
        self._nodes.append(node)

    def _remove(self, node: Any) -> None:
        self._cluster.remove_node(node, allow_graceful=False)
        self._nodes.remove(node)

    def _has_file(self, name: str) -> bool:
        return (self._folder / name).exists()


if __name__ == "__main__":
    _Nodes(Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])).run()
