"""--raytrain-address, against a cluster that this file starts by itself."""

import os
from contextlib import closing

import pytest
import ray

from pytest_raytrain import RaytrainError
from pytest_raytrain.cluster.attached import attach
from pytest_raytrain.cluster.local import DRIVER_ENV
from pytest_raytrain.cluster.pool import ClusterPool
from pytest_raytrain.cluster.shape import Shape, cuda_devices

TESTS = """
import ray, ray.data
from pytest_raytrain import cluster_fixture
large = cluster_fixture(num_cpus=64)

@ray.remote(num_cpus=0)
class Actor:
    def ready(self): pass

def test_measured(throughput, ray_cluster, s3_store):
    assert ray_cluster.attached
    ray.get(Actor.options(name="ours", namespace="n", lifetime="detached").remote().ready.remote())
    ray.util.placement_group([{"CPU": 0.1}], name="ours", lifetime="detached")
    throughput.ingest(lambda: ray.data.range(10).iter_batches())

def test_nodes_are_spared(make_trainer, train_faults):
    train_faults.kill_node(step=1)
    train_faults.run(lambda: make_trainer(print))

def test_mock(ray_mock_gpu_cluster): pass
def test_a100(ray_a100_cluster): pass
def test_gpu(ray_gpu_cluster): pass
def test_large(large): pass
"""
ENV = {name: value for name, value in DRIVER_ENV.items() if value} | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"
}


def test_attaching_checks_the_promise_and_leaves_the_cluster_as_it_was(
    project, monkeypatch, subtests
):
    project.write("test_it.py", TESTS)
    shape = Shape(kind="custom", num_cpus=1, num_gpus=1, num_nodes=2)
    with closing(ClusterPool(None, os.environ, 60)) as pool, pool.connect(shape) as theirs:

        @ray.remote(num_cpus=0)
        class Theirs:
            pass

        Theirs.options(name="theirs", namespace="n", lifetime="detached").remote()
        # Ray reads some of these variables as it is imported.
        done = project.run(f"--raytrain-address={theirs.cluster.address}", process=True, **ENV)
        names = {actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True)}
        assert {"theirs", "datasets_stats_actor"} <= names
        assert "ours" not in names
        assert {group["state"] for group in ray.util.placement_group_table().values()} == {
            "REMOVED"
        }

        # A lone head passes, until its autoscaler adds a machine.
        theirs.insist(attach.local_checkpoints_problem)
        nodes = [*ray.nodes(), {"Alive": True, "NodeManagerAddress": "worker.invalid"}]
        monkeypatch.setattr(ray, "nodes", lambda: nodes)
        assert "nodes at worker.invalid cannot reach" in attach.embedded_store_problem("moto")
        assert "nodes at worker.invalid can reach" in theirs.trouble()
        with pytest.raises(RaytrainError, match="Checkpoints need a place"):
            theirs.insist(attach.local_checkpoints_problem)
    # On a machine with CUDA, the cluster's GPU has a device behind it.
    real = bool(cuda_devices())
    assert f"1 failed, {1 + real} passed, {4 - real} errors" in done.text
    assert ("no CUDA device" in done.text) != real
    assert "If you may, pass --raytrain-kill-nodes" in done.text
    assert done.result["machine"]["facts"]["nodes"] == "2"
    assert done.result["setting"] == {"cluster": "cpu-attached", "store": "moto"}
    assert done.result["measurement"]["runs"][0]["rounds"][0]["machine"]["own"] > 0
    for reason in ["needs 1 MOCK_GPU", "accelerator_type:A100", "needs 64 CPU"]:
        with subtests.test(reason):
            assert reason in done.text


def test_a_dead_address_is_an_error_that_names_it():
    with pytest.raises(RaytrainError, match=r"No Ray cluster answers at .*127\.0\.0\.1:1:"):
        attach.check_reachable("127.0.0.1:1")
