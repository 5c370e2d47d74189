"""Local clusters, on real Ray."""

import os
import threading
import time
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
import ray
import ray.data

from pytest_raytrain import RaytrainError, cluster_fixture
from pytest_raytrain.cluster import local
from pytest_raytrain.cluster.demand import shortfall, with_present
from pytest_raytrain.cluster.gpus import GpuConsumer
from pytest_raytrain.cluster.pool import ClusterPool
from pytest_raytrain.cluster.shape import A100, Shape, cuda_devices, local_shape
from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.process.watchdog import watch

two_nodes = cluster_fixture(
    num_cpus=1,
    num_gpus=2,
    num_nodes=2,
    resources={"disk": 3},
    runtime_env={"env_vars": {"GREETING": "hello"}},
    fresh=True,
)
CPU = local_shape("cpu")


@ray.remote(num_cpus=0.5)
class Squatter:
    def ready(self):
        return True


def on_worker(fn, **options):
    return ray.get(ray.remote(fn).options(**options).remote(), timeout=120)


@pytest.fixture(scope="module")
def pool():
    with closing(ClusterPool(None, os.environ, 60)) as pool:
        yield pool


def test_workers_import_the_same_one_of_two_modules_as_the_test(pool, tmp_path, monkeypatch):
    for name in ("installed", "checkout"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "twin.py").write_text(f"PLACE = {name!r}")
        monkeypatch.syspath_prepend(tmp_path / name)
    with pool.connect(CPU):
        assert on_worker(lambda: __import__("twin").PLACE) == "checkout"


def test_workers_do_not_go_looking_for_another_clusters_dashboard(pool):
    def dashboard():
        from ray.dashboard.utils import get_address_for_submission_client

        return get_address_for_submission_client(None)

    with pool.connect(CPU):
        assert on_worker(dashboard) == "http://127.0.0.1:0"


def test_a_cluster_is_reused_and_nothing_carries_over(pool):
    variables, block_size = (
        dict(os.environ),
        ray.data.DataContext.get_current().target_max_block_size,
    )
    with pool.connect(CPU) as first:
        stream = iter(ray.data.range(10**8, override_num_blocks=500).iter_batches())
        next(stream)
        ray.get(
            Squatter.options(name="a", namespace="n", lifetime="detached").remote().ready.remote()
        )
        ray.util.placement_group([{"CPU": 0.5}], lifetime="detached")
        ray.remote(lambda: time.sleep(600)).remote()
        on_worker(lambda: os.environ.update(LEFT="behind"), num_cpus=0)
        ray.data.DataContext.get_current().target_max_block_size = 1
    assert dict(os.environ) == variables
    assert not {"Prefetcher", "iter_threaded"} & {thread.name for thread in threading.enumerate()}
    assert not ray.is_initialized()
    with pool.connect(CPU) as second:
        assert second.cluster.address == first.cluster.address
        assert ray.available_resources()["CPU"] == second.cluster.resources["CPU"]
        assert ray.util.list_named_actors(all_namespaces=True) == []
        assert on_worker(lambda: os.environ.get("LEFT"), num_cpus=0) is None
        assert ray.data.DataContext.get_current().target_max_block_size == block_size
        assert on_worker(lambda: os.environ["HOME"]) == os.environ["HOME"]


def test_a_thread_left_behind_cannot_start_a_cluster_of_its_own(pool):
    go, outcome = threading.Event(), []

    def late():
        go.wait()
        try:
            ray.put(1)
        except SystemExit:
            outcome.append("stopped")

    with pool.connect(CPU):
        thread = threading.Thread(target=late)
        thread.start()
    go.set()
    thread.join()
    assert (outcome, ray.is_initialized()) == (["stopped"], False)


@pytest.mark.parametrize(
    ("wait", "reason"),
    [
        (lambda: on_worker(lambda: 1, num_gpus=1), "1 GPU, and the cluster has none"),
        (lambda: ray.util.placement_group([{"CPU": 1}] * 999).wait(120), "999 CPU in all"),
        (
            lambda: ray.data.range(1).map(lambda row: row, resources={"disk": 1}).take_all(),
            "1 disk, and the cluster has none",
        ),
    ],
    ids=["task", "group", "dataset"],
)
def test_a_request_that_can_never_be_met_fails_and_names_the_resource(pool, wait, reason):
    with (
        pool.connect(CPU) as connection,
        pytest.raises(RaytrainError, match=reason),
        watch(connection.trouble),
    ):
        wait()


def test_an_actor_that_cannot_be_killed_costs_the_cluster(pool):
    def start():
        ray.get(Squatter.options(lifetime="detached").remote().ready.remote())

    with pool.connect(CPU):
        on_worker(start, num_cpus=0)
    with pool.connect(CPU) as second:
        assert ray.available_resources()["CPU"] == second.cluster.resources["CPU"]


def test_the_next_test_gets_a_working_cluster_after_one_has_died(pool):
    with pool.connect(CPU) as first:
        pass
    for process in psutil.Process().children(recursive=True):
        if process.name() == "raylet" and str(first.service.folder) in " ".join(process.cmdline()):
            process.kill()
    with pytest.raises(RaytrainError, match="raylet exited"), watch(first.trouble):
        time.sleep(60)
    with pool.connect(CPU) as second:
        assert second.cluster.address != first.cluster.address
        assert on_worker(lambda: 1) == 1


def test_the_gpu_consumer_holds_a_gpu_and_stays_warm(pool, tmp_path):
    """On logical GPUs this checks the scheduling; test_cuda.py checks the device."""
    shape = local_shape("a100")
    with pool.connect(shape) as connection:
        real = bool(cuda_devices()) and "A100" in cuda_devices()[0]
        assert connection.cluster.accelerator == ("real" if real else "logical")
        assert connection.cluster.resources[A100] == connection.cluster.resources["GPU"]
        assert on_worker(ray.get_gpu_ids, num_gpus=1, accelerator_type="A100") != []

        def work():
            # The pipeline can have every GPU, and the consumer still sees one.
            gpus = len(ray.get(ray.remote(num_gpus=count)(lambda: ray.get_gpu_ids()).remote()))
            seen = {os.environ[f"{kind}_VISIBLE_DEVICES"]: 1 for kind in ("CUDA", "HIP")}
            return TimedPass(gpus, os.getpid(), samples=seen)

        count = shape.num_gpus
        consumer = GpuConsumer.on(connection.cluster, shape)
        first, second = consumer.consume(work), consumer.consume(work)
        assert first == second
        assert (first.rows, first.seconds != os.getpid()) == (count, True)
        assert real or list(first.samples) == ["3"]
        among_others = GpuConsumer.on(replace(connection.cluster, attached=True), shape)
        assert len(among_others.consume(lambda: ray.get_gpu_ids())) == (count > 1)

        def endless():
            try:
                while True:
                    yield work()
                    time.sleep(0.05)
            finally:
                (tmp_path / "closed").touch()

        with closing(consumer.stream(endless)) as items:
            assert [next(items), next(items)] == [first, first]
        assert (tmp_path / "closed").exists()
    pool.close()


def test_a_cluster_of_any_shape(two_nodes):
    assert [(node["CPU"], node["GPU"], node["disk"]) for node in two_nodes.nodes] == [(1, 2, 3)] * 2
    assert (two_nodes.accelerator, two_nodes.device) == ("logical", "cpu")
    assert on_worker(lambda: os.environ["GREETING"]) == "hello"
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}


def test_a_test_has_one_cluster(ray_cluster, ray_cpu_cluster, request):
    assert ray_cluster is ray_cpu_cluster
    with pytest.raises(RaytrainError, match="two clusters, cpu and mock-gpu"):
        request.getfixturevalue("ray_mock_gpu_cluster")


@pytest.mark.parametrize("bad", [{"num_nodes": 0}, {"num_cpus": 1.5}, {"resources": {"GPU": 1}}])
def test_a_bad_shape_is_refused_where_it_is_written(bad):
    with pytest.raises(RaytrainError, match=next(iter(bad))):
        cluster_fixture(**bad)


def test_shapes_that_differ_have_their_own_baselines():
    labels = {Shape(kind="custom", num_cpus=count).label for count in (1, 2, None)}
    assert len(labels) == 3


@pytest.mark.parametrize(
    ("bundles", "reason"),
    [
        ([{"CPU": 2}, {"GPU": 1}], None),
        ([{"CPU": 3}], "3 CPU, and no node has more than 2"),
        ([{"CPU": 2, "GPU": 1}], "2 CPU with 1 GPU, and no one node has both"),
        ([{"GPU": 1}] * 2, "2 GPU in all, and the cluster has 1"),
    ],
)
def test_shortfall(bundles, reason):
    assert shortfall(bundles, [{"CPU": 2}, {"CPU": 1, "GPU": 1}]) == reason


def test_a_running_node_of_an_autoscaling_cluster_counts_once():
    head, gpu = {"CPU": 0, "memory": 9}, {"CPU": 4, "GPU": 1, "memory": 9}
    running = [{"memory": 7, "node:a": 1}, {"CPU": 4, "GPU": 1, "memory": 8, "node:b": 1}]
    assert with_present([head, gpu, gpu], running) == [*running, gpu]
    assert with_present([gpu], [{"CPU": 4}]) == [{"CPU": 4}, gpu]


def test_workers_that_crash_as_they_start_fail_the_test_in_time(project, outside):
    is_worker = "any(word.endswith('default_worker.py') for word in sys.orig_argv[1:3])"
    (outside / "sitecustomize.py").write_text(f"import os, sys\nif {is_worker}: os._exit(3)")
    project.write(
        "test_it.py",
        """
        import ray
        def test_it(throughput, ray_cluster):
            throughput(lambda: ray.get(ray.remote(lambda: 1).remote()))
        """,
    )
    options = ["--raytrain-workers=fresh", "--raytrain-timeout=5"]
    done = project.run(*options, prefix=["timeout", "-sKILL", "200"], PYTHONPATH=outside)
    assert (done.status, "did not finish in 5 s" in done.text) == (1, True)


def test_an_impossible_request_fails_a_fixture_too_and_the_next_test_runs(project):
    project.write(
        "test_it.py",
        """
        import pytest, ray
        def ask(**needs): return ray.get(ray.remote(lambda: 1).options(**needs).remote())
        @pytest.fixture
        def model(ray_cluster): return ask(num_gpus=1)
        def test_fixture(model): pass
        def test_body(ray_cluster): ask(resources={"disk": 1})
        def test_next(ray_cluster): assert ask() == 1
        """,
    )
    text = project.run().text
    for part in ("1 failed, 1 passed, 1 error", "it needs 1 GPU", "it needs 1 disk"):
        assert part in text


@pytest.mark.parametrize("mode", ["prepend", "append", "importlib"])
def test_functions_of_test_modules_and_conftests_run_on_workers(project, mode):
    for folder in ("a", "b"):
        if mode == "append":  # Here pytest itself cannot load two conftests outside packages.
            project.write(f"{folder}/__init__.py", "")
        project.write(
            f"{folder}/conftest.py",
            f"""
            import pytest
            def where(): return {folder!r}
            @pytest.fixture
            def from_conftest(): return where
            """,
        )
        project.write(
            f"{folder}/test_{folder}.py",
            f"""
            import ray
            class Box:
                def __init__(self, value): self.value = value
            def boxed(fn):
                assert callable(fn)
                return Box(fn())
            def test_it(ray_cluster, from_conftest):
                assert ray.get(ray.remote(boxed).remote(from_conftest)).value == {folder!r}
            """,
        )
    done = project.run(f"--import-mode={mode}", RAY_ADDRESS="127.0.0.1:1")
    assert "2 passed" in done.text


@pytest.mark.parametrize(
    ("shape", "visible"),
    [({}, "2"), ({"num_gpus": 1, "cuda": True}, "2"), ({"num_gpus": 4}, None)],
)
def test_only_logical_gpus_lift_the_limit_on_devices(shape, visible, tmp_path):
    env = local._environment({"CUDA_VISIBLE_DEVICES": "2"}, Shape(kind="custom", **shape), tmp_path)
    assert (env.get("CUDA_VISIBLE_DEVICES"), env["NCCL_SOCKET_IFNAME"]) == (visible, "lo")


def test_another_system_is_told_what_is_supported(monkeypatch):
    monkeypatch.setattr(local.sys, "platform", "darwin")
    with pytest.raises(RaytrainError, match="only on Linux, and this is darwin"):
        local.LocalCluster(CPU, {})
