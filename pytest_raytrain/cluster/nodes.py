"""Starts the nodes of a local cluster, and lives as long as they all do, or are replaced.

Usage: nodes.py SPEC, where SPEC is JSON from `LocalCluster`.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from ray.cluster_utils import Cluster


def run(spec: dict[str, Any]) -> None:
    cluster = Cluster()

    def add_node() -> None:
        cluster.add_node(
            **spec["node"],
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            # The autoscaler has nothing to scale here, and would take CPU from the rounds.
            no_monitor=True,
            env_vars=spec["worker_env"],
        )

    for _ in range(spec["num_nodes"]):
        add_node()
    ready = Path(spec["ready"])
    ready.with_suffix(".tmp").write_text(cluster.address)
    ready.with_suffix(".tmp").replace(ready)
    while True:
        for node in cluster.list_all_nodes():
            for name, process in node.dead_processes():
                if (
                    name == "raylet"
                    and node != cluster.head_node
                    and Path(spec["replacing"]).exists()
                ):
                    cluster.remove_node(node, allow_graceful=False)
                    add_node()
                    break
                if name in ("raylet", "gcs_server"):
                    sys.exit(f"Ray's {name} exited with status {process.returncode}.")
        time.sleep(0.25)


if __name__ == "__main__":
    run(json.loads(sys.argv[1]))
