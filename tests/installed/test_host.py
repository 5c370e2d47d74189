"""A host repo with habits of its own, all at once."""

import shutil
import subprocess
import sys

CONFTEST = """
import os, pytest

def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true")

@pytest.fixture
def ray_cluster():
    return "the host's"

def variables():
    return {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    before = variables()
    value = yield
    changed = {name for name, _ in before.items() ^ variables().items()}
    if changed and "own_ray" not in item.name:
        print("\\nCHANGED", item.name, sorted(changed))
    return value
"""
TESTS = """
import gc, os, shutil, warnings, boto3, pytest, ray, ray.data
from pytest_raytrain import metered
from pytest_raytrain.workloads import s3_tuned

pytestmark = pytest.mark.throughput(max_rounds=1)

def test_the_hosts_own_names(ray_cluster, pytestconfig):
    assert (ray_cluster, pytestconfig.getoption("gpu")) == ("the host's", True)
    assert shutil.disk_usage("/dev/shm").total == 64 * 2**20

@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("turn", [1, 2])
def test_own_ray(turn, monkeypatch):
    # Or Ray would have uv build an environment for the workers.
    monkeypatch.setattr(ray._private.ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8, _temp_dir="/mnt/ray")
    try:
        assert ray.get(ray.remote(lambda: os.environ["AWS_PROFILE"]).remote()) == "work"
    finally:
        ray.shutdown()
        gc.collect()  # Ray 2.55 leaves files open, which would be a warning in some later test.

def test_ingest(throughput, ray_cpu_cluster, image_corpus):
    images = s3_tuned(image_corpus)
    throughput.ingest(lambda: images.iter_torch_batches(batch_size=4))
    assert boto3.Session().get_credentials().access_key == "THEIRS"

def test_training(throughput, make_trainer, ray_cluster, s3_store):
    def train():
        for _ in metered(ray.train.get_dataset_shard("train").iter_batches()):
            assert os.environ["AWS_PROFILE"] == "work"
    datasets = {"train": ray.data.range(8)}
    throughput.fit(lambda: make_trainer(train, datasets=datasets, storage=s3_store))
"""
INI = """
[pytest]
addopts = --strict-markers --strict-config --cov=. --random-order --random-order-seed=3
filterwarnings = error
timeout = 600
"""
# In a network of its own, since the host's ray.init asks the clouds where it is running.
CONTAINER = (
    "ip link set lo up && mount -t tmpfs -o size=64m none /dev/shm && mount -t tmpfs none /mnt"
    ' && exec "$@"'
)


def test_the_plugin_lives_with_it(project, require, tmp_path):
    isolate = ["unshare", "--map-root-user", "--net", "--mount"]
    tools = all(map(shutil.which, ["ip", "unshare"]))
    require(tools and subprocess.run([*isolate, "true"]).returncode == 0, "ip and unshare")
    project.without = []
    project.write("pytest.ini", INI)
    project.write("conftest.py", CONFTEST)
    project.write("test_it.py", TESTS)
    project.write("ray_bootstrap_config.yaml", "{}")
    aws = project.path / ".aws"
    aws.mkdir()
    (aws / "credentials").write_text("[work]\naws_access_key_id=THEIRS\naws_secret_access_key=x\n")
    (aws / "config").write_text(
        "[profile work]\nregion=eu-west-3\nendpoint_url=http://127.0.0.1:9\n"
    )
    long = tmp_path / ("long" * 50)
    long.mkdir()
    uv = [sys.executable, "-m", "uv", "run", "--no-project", "--offline", "--no-cache"]
    done = project.run(
        *("--gpu", "--raytrain-set=images=8", "--raytrain-save", "-v"),
        prefix=[*isolate, "sh", "-c", CONTAINER, "sh", *uv],
        TMPDIR=long,
        AWS_PROFILE="work",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,
        RAY_USAGE_STATS_ENABLED=0,
    )
    assert (done.status, " 5 passed" in done.text, len(project.baselines())) == (0, True, 2)
    assert "CHANGED" not in done.text
    assert [result["setting"]["object_store"] for result in done.results] == ["disk"] * 2
