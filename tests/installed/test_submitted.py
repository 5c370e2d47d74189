"""A real `ray job submit`, to a head without CPUs whose autoscaler has no worker running."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from builders import write_files

from pytest_raytrain.process.service import supervised

DASHBOARD = Path(sys.prefix, "dashboard")
HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
STORE = 200 * 2**20
AUTOSCALING = {
    "cluster_name": "test",
    "max_workers": 1,
    "idle_timeout_minutes": 10,
    "provider": {
        # By its own name it needs a file that Ray's wheel lacks.
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": {"CPU": 2, "MOCK_GPU": 1, "object_store_memory": STORE},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 1,
        },
    },
    "auth": {},
    "upscaling_speed": 1.0,
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "file_mounts_sync_continuously": False,
    "rsync_exclude": [],
    "rsync_filter": [],
    **{
        f"{step}_commands": []
        for step in (
            *("initialization", "setup", "head_setup", "worker_setup"),
            *("head_start_ray", "worker_start_ray"),
        )
    },
}
# Not Ray's AutoscalingCluster, which ends every Ray on the machine. The supervisor ends this one.
SCRIPT = f"""
ip link set lo up
ray start --head --block --num-cpus=0 --object-store-memory={STORE} --node-ip-address=127.0.0.1 \\
    --autoscaling-config="$HOME/autoscaling.json" > "$HOME/head.log" 2>&1 &
until grep -q "Ray runtime started" "$HOME/head.log"; do
    kill -0 $! || {{ cat "$HOME/head.log"; exit 9; }}
    sleep 0.5
done
timeout 300 ray job submit --address=http://127.0.0.1:8265 --submission-id=one --working-dir=. \\
    --runtime-env="$HOME/runtime_env.json" -- "$@"
status=$?
tail -n 20 "$RAY_TMPDIR"/ray/session_latest/logs/monitor.*
cp "$RAY_TMPDIR"/ray/session_latest/logs/raytrain-one.tar.gz "$HOME"
exit $status
"""
TESTS = """
import os, pytest, ray
from pytest_raytrain import cluster_fixture
large = cluster_fixture(num_cpus=64)

@ray.remote
def look():
    import of_the_job, shop
    return of_the_job.ROWS * shop.TIMES, os.environ["GREETING"], os.path.exists("pytest.ini")

@pytest.mark.throughput(max_rounds=2)
def test_it(throughput, ray_mock_gpu_cluster):
    assert sorted(node.get("CPU", 0) for node in ray_mock_gpu_cluster.nodes) == [0, 2]
    assert ray.get(look.remote()) == (6, "hello", True)
    throughput(lambda: ray.get(look.remote())[0])

@pytest.mark.parametrize("again", [False, True])
def test_too_large(large, again): pass
"""


TRAIN = """
import os, time, ray.data, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def train():
    import of_the_job
    assert (of_the_job.ROWS, os.environ["GREETING"]) == (2, "hello")
    for _ in range(3):
        for _ in ray.train.get_dataset_shard("train").iter_batches(batch_size=10):
            time.sleep(0.1)

DataParallelTrainer(train, datasets={"train": ray.data.range(20, override_num_blocks=1)}).fit()
open(os.path.expanduser("~/published"), "w")
"""


def submit(autoscaler, tmp_path, require, *entrypoint):
    isolate = ["unshare", "--map-root-user", "--net"]
    tools = all(map(shutil.which, ["ip", "unshare"])) and DASHBOARD.exists()
    require(
        tools and subprocess.run([*isolate, "true"]).returncode == 0, "unshare and ray[default]"
    )
    runtime_env = {"py_modules": [str(tmp_path / "of_the_job")], "env_vars": {"GREETING": "hello"}}
    files = {
        "autoscaling.json": json.dumps(AUTOSCALING),
        "runtime_env.json": json.dumps(runtime_env),
        "ray_bootstrap_config.yaml": "{}",
        "of_the_job/__init__.py": "ROWS = 2",
        "repo/pytest.ini": "[pytest]\npythonpath = src",
        "repo/src/shop.py": "TIMES = 3",
        "repo/test_it.py": TESTS,
        "repo/train.py": TRAIN,
    }
    write_files(tmp_path, {name: text.encode() for name, text in files.items()})
    folder = Path(tempfile.mkdtemp(prefix="raytrain-", dir="/tmp"))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{DASHBOARD}",
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": str(autoscaler - 1),
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    if autoscaler == 2:
        env |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    command = [*isolate, "sh", "-c", SCRIPT, "sh", *entrypoint]
    done = subprocess.run(
        supervised(command, [folder]),
        cwd=tmp_path / "repo",
        env=env,
        text=True,
        capture_output=True,
    )
    shutil.rmtree(folder, ignore_errors=True)
    print(done.stdout + done.stderr)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def test_a_submitted_script_runs_in_place_and_is_explained(tmp_path, require):
    status, text = submit(2, tmp_path, require, "raytrain", "run", "--in-place", "train.py")
    assert (status, (tmp_path / "published").exists()) == (0, True)
    # A round that another test disturbs does not count.
    assert re.search("train.py:12 the fit: [24]0 rows in", text)
    assert "in a worker, 3 runs, 60 rows in" in text


@pytest.mark.parametrize("autoscaler", [1, 2])
def test_a_submitted_job_gets_its_nodes_and_keeps_its_environment_and_its_files(
    autoscaler, tmp_path, require
):
    options = ["--raytrain-address=auto", "--raytrain-save", "--raytrain-json=out/result.json"]
    _, text = submit(autoscaler, tmp_path, require, sys.executable, "-m", "pytest", *options)
    assert "1 passed, 2 errors" in text
    assert "needs 64 CPU, and no node has more than 2. Its autoscaler was asked" in text
    assert "an archive of out/result.json, baselines is among this node's logs" in text
    with tarfile.open(tmp_path / "raytrain-one.tar.gz") as archive:
        (result,) = json.load(archive.extractfile("out/result.json"))["results"]
        (baseline,) = [one.name for one in archive if one.isfile() and "baselines/" in one.name]
    assert (result["saved"], result["machine"]["facts"]["ray_cpus"]) == ("saved", "2")
    assert "mock-gpu-attached" in baseline
