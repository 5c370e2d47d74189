"""Starts the nodes of a local cluster, and lives as long as they all do, or may change.

Usage: nodes.py SPEC, where SPEC is JSON from `LocalCluster`.
The files that it looks for are those of `node_changes`.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from ray.cluster_utils import Cluster

from pytest_raytrain.ray_compat.core import launched_by


class _Nodes:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._spec, self._folder = spec, Path(spec["folder"])
        self._names: dict[str, str] = spec["files"]
        self._cluster = Cluster()
        self._nodes: list[Any] = []
        """The oldest first, which is the head."""
        self._restore()
        self.address: str = self._cluster.address

    def attend(self) -> None:
        for node in list(self._nodes):
            for name, process in node.dead_processes():
                if name == "raylet" and node != self._nodes[0] and self._has("replacing"):
                    self._remove(node)
                    if not self._has("lost", node.node_id):
                        self._add()
                    break
                if name in ("raylet", "gcs_server"):
                    sys.exit(f"Ray's {name} exited with status {process.returncode}.")
        for request in self._folder.glob(f"{self._names['join']}*"):
            self._add()
            request.unlink()
        if self._has("restore"):
            self._restore()
            (self._folder / self._names["restore"]).unlink()

    def _restore(self) -> None:
        for node in [node for node in self._nodes if self._has("draining", node.node_id)]:
            self._remove(node)
        for node in self._nodes[self._spec["num_nodes"] :]:
            self._remove(node)
        while len(self._nodes) < self._spec["num_nodes"]:
            self._add()

    def _add(self) -> None:
        node = self._cluster.add_node(
            **self._spec["node"],
            **launched_by(self._spec["launcher"]),
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            # The autoscaler has nothing to scale here, and would take CPU from the rounds.
            no_monitor=True,
            env_vars=self._spec["worker_env"],
        )
        self._nodes.append(node)

    def _remove(self, node: Any) -> None:
        self._cluster.remove_node(node, allow_graceful=False)
        self._nodes.remove(node)

    def _has(self, kind: str, node: str = "") -> bool:
        return (self._folder / (self._names[kind] + node)).exists()


def run(spec: dict[str, Any]) -> None:
    nodes = _Nodes(spec)
    ready = Path(spec["ready"])
    ready.with_suffix(".tmp").write_text(nodes.address)
    ready.with_suffix(".tmp").replace(ready)
    while True:
        nodes.attend()
        time.sleep(0.25)


if __name__ == "__main__":
    run(json.loads(sys.argv[1]))
