"""The fixtures. They depend only on private ones, since a host repo may redefine a public name.

Each imports what it needs when it runs: see the entry point.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.plugin.option_values import EMBEDDED
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.stash import (
    AFTER_BODY,
    BENCHMARK,
    CONNECTION,
    MEASURED_TEST,
    STORAGE,
)

if TYPE_CHECKING:
    from pytest_raytrain.cluster.connection import ClusterConnection
    from pytest_raytrain.cluster.handle import Cluster
    from pytest_raytrain.cluster.pool import ClusterPool
    from pytest_raytrain.cluster.shape import Shape
    from pytest_raytrain.faults.train_faults import TrainFaults
    from pytest_raytrain.scripts.host import ScriptHost
    from pytest_raytrain.storage.corpus import ImageCorpus
    from pytest_raytrain.storage.session import Storage
    from pytest_raytrain.storage.store import S3Store
    from pytest_raytrain.throughput import Throughput
    from pytest_raytrain.train.checkpoints import Place
    from pytest_raytrain.train.trainers import MakeTrainer, RunOnWorkers

    Connect = Callable[[Shape | str], Cluster]


@pytest.fixture
def _raytrain_throughput(request: pytest.FixtureRequest, benchmark: object) -> Throughput:
    from pytest_raytrain.throughput import Throughput

    def script_host() -> ScriptHost:
        from pytest_raytrain.plugin.resources import scripts

        return scripts.script_host(request)

    if MEASURED_TEST not in request.node.stash:
        raise RaytrainError(
            "Name `throughput` among the arguments of the test or of one of its fixtures: "
            "through getfixturevalue() it comes too late for the gate."
        )
    request.node.stash[BENCHMARK] = benchmark
    return Throughput(request.node.stash[MEASURED_TEST], script_host)


@pytest.fixture
def throughput(_raytrain_throughput: Throughput) -> Throughput:
    """Measures rows/s in rounds, and fails the test if that has fallen below its baseline."""
    return _raytrain_throughput


@pytest.fixture(scope="session")
def _raytrain_pool(pytestconfig: pytest.Config) -> Iterator[ClusterPool]:
    from pytest_raytrain.plugin.resources.services import services_of

    yield services_of(pytestconfig).pool()
    services_of(pytestconfig).close_pool()


@pytest.fixture
def _raytrain_connect(
    request: pytest.FixtureRequest, _raytrain_pool: ClusterPool
) -> Iterator[Connect]:
    from pytest_raytrain.cluster import shape
    from pytest_raytrain.cluster.attached import attach
    from pytest_raytrain.plugin.gating.conditions import may_fork
    from pytest_raytrain.plugin.input_hooks import watching_nodes
    from pytest_raytrain.plugin.resources.pickling import sent_by_value
    from pytest_raytrain.plugin.signals import abandon_run
    from pytest_raytrain.train.guard import guarded_fits

    settings = request.config.stash[SETTINGS]
    stash = request.node.stash

    def connect(wanted: Shape | str) -> Cluster:
        if isinstance(wanted, str):
            wanted = (shape.promised_shape if settings.address else shape.local_shape)(wanted)
        if wanted.kind == "gpu" and not wanted.cuda:
            pytest.skip(f"needs a GPU, and {shape.why_no_cuda()}")
        if CONNECTION not in stash:
            stack.enter_context(sent_by_value(request.node))
            with watching_nodes(request.node):
                connection = _raytrain_pool.connect(wanted, forks=may_fork(request.node))
                stash[CONNECTION] = stack.enter_context(connection)
            stack.callback(stash.__delitem__, CONNECTION)
            give_up = partial(abandon_run, request.node)
            stack.enter_context(guarded_fits(stash[CONNECTION], settings.timeout_s, give_up))
            uses_store = "_raytrain_store" in request.fixturenames
            if settings.address and settings.s3 in EMBEDDED and uses_store:
                stash[CONNECTION].insist(partial(attach.embedded_store_problem, settings.s3))
        held: ClusterConnection = stash[CONNECTION]
        if held.shape != wanted:
            raise RaytrainError(
                f"This test asks for two clusters, {held.shape.kind} and {wanted.kind}, "
                "and Ray can be connected to only one."
            )
        return held.cluster

    with ExitStack() as stack:
        yield connect


@pytest.fixture
def ray_cluster(pytestconfig: pytest.Config, _raytrain_connect: Connect) -> Cluster:
    """The Ray cluster that --raytrain-cluster chose; by default one with this machine's CPUs."""
    return _raytrain_connect(pytestconfig.stash[SETTINGS].cluster)


@pytest.fixture
def ray_cpu_cluster(_raytrain_connect: Connect) -> Cluster:
    """A Ray cluster with this machine's CPUs and no GPU."""
    return _raytrain_connect("cpu")


@pytest.fixture
def ray_gpu_cluster(_raytrain_connect: Connect) -> Cluster:
    """A Ray cluster with this machine's CUDA devices. Without one, the test is skipped."""
    return _raytrain_connect("gpu")


@pytest.fixture
def ray_mock_gpu_cluster(_raytrain_connect: Connect) -> Cluster:
    """A Ray cluster with four MOCK_GPU resources in place of GPUs."""
    return _raytrain_connect("mock-gpu")


@pytest.fixture
def ray_a100_cluster(_raytrain_connect: Connect) -> Cluster:
    """A Ray cluster with this machine's A100s, or with four logical ones where it has none."""
    return _raytrain_connect("a100")


def cluster_fixture(
    *,
    num_cpus: int | None = None,
    num_gpus: int = 0,
    resources: Mapping[str, float] | None = None,
    num_nodes: int = 1,
    object_store_memory: int | None = None,
    runtime_env: Mapping[str, Any] | None = None,
    fresh: bool = False,
) -> Any:
    """Make a cluster fixture, named by the variable you assign it to.

    Counts are for each node, and the GPUs are logical. `fresh` starts a new cluster for every test.
    """
    from pytest_raytrain.cluster.shape import Shape

    shape = Shape(
        kind="custom",
        num_cpus=num_cpus,
        num_gpus=num_gpus,
        resources=dict(resources or {}),
        num_nodes=num_nodes,
        object_store_memory=object_store_memory,
        runtime_env=dict(runtime_env or {}),
        fresh=fresh,
    )

    @pytest.fixture
    def cluster(_raytrain_connect: Connect) -> Cluster:
        """A Ray cluster of a shape of its own."""
        return _raytrain_connect(shape)

    return cluster


@pytest.fixture
def _raytrain_connection(
    request: pytest.FixtureRequest, _raytrain_connect: Connect
) -> ClusterConnection:
    """The test's own cluster fixture chooses, wherever it stands among the arguments."""
    for name, definitions in request.node._fixtureinfo.name2fixturedefs.items():
        if "_raytrain_connect" in definitions[-1].argnames and name != request.fixturename:
            request.getfixturevalue(name)
    if CONNECTION not in request.node.stash:
        _raytrain_connect(request.config.stash[SETTINGS].cluster)
    connection: ClusterConnection = request.node.stash[CONNECTION]
    return connection


@pytest.fixture
def _raytrain_checkpoints(
    request: pytest.FixtureRequest, _raytrain_connection: ClusterConnection
) -> Iterator[Callable[[], Place]]:
    from pytest_raytrain.plugin.resources.checkpoints import checkpoint_place

    with ExitStack() as stack:
        yield cache(partial(checkpoint_place, request, _raytrain_connection, stack))


@pytest.fixture
def _raytrain_trainers(
    pytestconfig: pytest.Config,
    _raytrain_connection: ClusterConnection,
    _raytrain_checkpoints: Callable[[], Place],
) -> MakeTrainer:
    from pytest_raytrain.train.trainers import MakeTrainer

    timeout_s = pytestconfig.stash[SETTINGS].timeout_s
    return MakeTrainer(_raytrain_connection, _raytrain_checkpoints, timeout_s)


@pytest.fixture
def make_trainer(_raytrain_trainers: MakeTrainer) -> MakeTrainer:
    """Makes a TorchTrainer that fits the test's cluster, with a run name and storage of its own."""
    return _raytrain_trainers


@pytest.fixture
def run_on_workers(_raytrain_trainers: MakeTrainer) -> RunOnWorkers:
    """Runs a function on the workers of such a trainer, and returns each rank's value."""
    from pytest_raytrain.train.trainers import RunOnWorkers

    return RunOnWorkers(_raytrain_trainers)


@pytest.fixture
def train_faults(
    request: pytest.FixtureRequest, _raytrain_connection: ClusterConnection
) -> TrainFaults:
    """Injects faults into a fit, and audits its recovery. With `throughput`, that is gated."""
    from pytest_raytrain.faults.injecting import FaultTarget
    from pytest_raytrain.faults.train_faults import TrainFaults, check_all_ran

    stash = request.config.stash
    target = FaultTarget(
        _raytrain_connection,
        lambda: stash.get(STORAGE, None) if "_raytrain_store" in request.fixturenames else None,
        stash[SETTINGS].kill_nodes,
    )
    test = request.node.stash.get(MEASURED_TEST, None)
    if test and "_raytrain_throughput" not in request.fixturenames:
        raise RaytrainError(
            "The marker alone does not gate a recovery. Add `throughput` to the test's arguments."
        )
    faults = TrainFaults(target, test)
    request.node.stash[AFTER_BODY] = partial(check_all_ran, faults)
    return faults


@pytest.fixture(scope="session")
def _raytrain_store(pytestconfig: pytest.Config) -> Iterator[Storage]:
    from pytest_raytrain.plugin.resources.services import services_of

    pytestconfig.stash[STORAGE] = services_of(pytestconfig).storage()
    yield pytestconfig.stash[STORAGE]
    services_of(pytestconfig).close_storage()


@pytest.fixture(scope="session")
def s3_store(_raytrain_store: Storage) -> S3Store:
    """A running S3 store, with a client and a filesystem that also work inside Ray tasks."""
    return _raytrain_store.store


@pytest.fixture
def proxied_s3_store(_raytrain_store: Storage) -> Iterator[S3Store]:
    """The bucket of s3_store behind a proxy, where train_faults.s3_errors can fail requests."""
    from pytest_raytrain.storage.proxy import proxy_for

    if _raytrain_store.service is None:
        pytest.skip("only a store of our own has a proxy: --raytrain-s3=moto or minio")
    with proxy_for(_raytrain_store.store) as _raytrain_store.proxy:
        yield _raytrain_store.proxy.store
    _raytrain_store.proxy = None


@pytest.fixture(scope="session")
def image_corpus(pytestconfig: pytest.Config, _raytrain_store: Storage) -> ImageCorpus:
    """Images in the store, as objects and as Parquet: generated ones, or --raytrain-images."""
    from pytest_raytrain.plugin.resources.services import services_of

    return services_of(pytestconfig).corpus()
