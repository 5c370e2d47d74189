"""Runs a command on the head of a Ray cluster whose only worker is another host.

Each host is a network namespace without a route out, and has its own address, processes, /dev/shm
and temporary folder. The worker can see neither the project nor the plugin. As on KubeRay, the head
offers no CPUs, and a worker that dies is replaced. It needs `unshare`, `ip` and `minio`, and no
privileges. Whatever it starts ends with the command.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

HEAD, WORKER = "10.77.0.1", "10.77.0.2"
WORKER_CPUS = int(os.environ.get("WORKER_CPUS", "2"))
OPTIONS = [
    f"--raytrain-address={HEAD}:6379",
    f"--raytrain-s3=http://{HEAD}:9000",
    "--raytrain-storage=s3://perf/runs",
]
"""These options attach a pytest on the head to the cluster."""

_A_NEW_HOST = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_PLUGIN = Path(__file__).parents[2] / "pytest_raytrain"
_START_S = 240
_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "two-hosts",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_ROOT_USER": "two-hosts",
    "MINIO_ROOT_PASSWORD": "not-a-secret",
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "GLOO_SOCKET_IFNAME": "wire",
    "RAY_AUTH_MODE": "disabled",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_RAY_START = [sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats"]
_RAY_START += ["--object-store-memory=400000000"]
# Its arguments are Python's folder, which stays in sight wherever it lies; the folders to hide; and
# after a `--` the command that starts its node.
_WORKER = f"""
set -e
until ip link show wire >/dev/null 2>&1; do sleep 0.05; done
ip addr add {WORKER}/24 dev wire; ip link set wire up; ip link set lo up
cd /
python=$1; shift; exec 3<"$python"
while [ "$1" != -- ]; do mkdir -p "$1"; mount -t tmpfs none "$1"; shift; done; shift
mkdir -p "$python" "$HOME"; mount --no-canonicalize --rbind /proc/self/fd/3 "$python"; exec 3<&-
echo '{{}}' >"$HOME/ray_bootstrap_config.yaml"
while true; do "$@" || true; done
"""


def on_the_head(worker_cores: int | None = None) -> list[str]:
    """Returns what to put before a command. By default the worker may use all the cores."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:worker_cores]))
    return [*_A_NEW_HOST, "--map-root-user", sys.executable, "-P", __file__, cores]


def _run(cores: str, command: Sequence[str], folder: Path) -> int:
    # With this file in its home, Ray does not ask the clouds' metadata services where it runs.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    (folder / "store/perf").mkdir(parents=True)
    os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    os.environ.update(_VARIABLES, HOME=str(folder), TMPDIR=str(folder))
    with (folder / "log").open("w") as log:

        def start(*words: object) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(list(map(str, words)), stdout=log, stderr=log)

        node = [*_RAY_START, f"--address={HEAD}:6379", f"--node-ip-address={WORKER}", "--block"]
        node += [f"--num-cpus={WORKER_CPUS}", f'--resources={{"MOCK_GPU": {WORKER_CPUS}}}']
        folders = [sys.prefix, _PLUGIN, Path.cwd(), "/dev/shm", "/tmp"]
        pinned = ["taskset", "--cpu-list", cores, *node]
        worker = start(*_A_NEW_HOST, "sh", "-c", _WORKER, "sh", *folders, "--", *pinned)
        _connect(worker.pid)
        start("minio", "server", "--quiet", f"--address={HEAD}:9000", folder / "store")
        head = ["--head", f"--node-ip-address={HEAD}", "--num-cpus=0", "--include-dashboard=false"]
        start(*_RAY_START, *head, "--block")
        for _ in range(10 * _START_S):
            if (folder / "log").read_text().count("Ray runtime started") == 2:
                return subprocess.call(command)
            time.sleep(0.1)
    sys.exit(f"The two hosts did not start:\n{(folder / 'log').read_text()}")


def _connect(worker: int) -> None:
    while Path(f"/proc/{worker}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
        time.sleep(0.01)
    for line in (
        "link set lo up",
        f"link add wire type veth peer name wire netns {worker}",
        f"addr add {HEAD}/24 dev wire",
        "link set wire up",
    ):
        subprocess.run(["ip", *line.split()], check=True)


if __name__ == "__main__":
    # The folder's name is short, since Ray's sockets lie in it.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp", ignore_cleanup_errors=True) as folder:
        status = _run(sys.argv[1], sys.argv[2:], Path(folder))
    sys.exit(status)
