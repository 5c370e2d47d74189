"""Where a trainer's workers go. No cluster runs here."""

import pytest
from ray.train import ScalingConfig

from pytest_raytrain import Cluster, RaytrainError
from pytest_raytrain.train.placement import check_room, scaling_for


@pytest.mark.parametrize(
    ("kind", "accelerator", "cpus", "reads_data", "extra", "total"),
    [
        ("cpu", "none", 2, False, {}, {"CPU": 2}),
        ("cpu", "none", 4, True, {}, {"CPU": 2}),
        ("cpu", "none", 2, True, {}, {"memory": 2**21}),
        ("cpu", "none", 8, True, {"CPU": 3, "disk": 1}, {"CPU": 6, "disk": 2}),
        ("cpu", "none", 2, False, {"GPU": 1}, {"CPU": 2, "GPU": 2}),
        ("mock-gpu", "mock", 8, True, {}, {"MOCK_GPU": 2}),
        ("gpu", "real", 8, True, {}, {"GPU": 2}),
        ("gpu", "real", 8, True, {"GPU": 0}, {"CPU": 2}),
        ("a100", "logical", 2, True, {}, {"GPU": 2, "accelerator_type:A100": 0.002}),
    ],
)
def test_what_two_workers_reserve(kind, accelerator, cpus, reads_data, extra, total):
    cluster = Cluster(
        kind=kind,
        accelerator=accelerator,
        address="",
        attached=False,
        resources={"CPU": cpus},
        nodes=[],
    )
    assert scaling_for(cluster, 2, extra, reads_data=reads_data).total_resources == total


NODES = [{"CPU": 3}, {"CPU": 3}]


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({"use_gpu": True}, "1 worker needs 1 GPU, and the cluster has none"),
        ({"num_workers": 7}, "7 CPU in all, and the cluster has 6"),
        ({"num_workers": 3, "resources_per_worker": {"CPU": 2}}, "there is room for 2"),
        ({"num_workers": 4, "placement_strategy": "STRICT_PACK"}, "on one node .* room for 3"),
        ({"num_workers": 3, "placement_strategy": "STRICT_SPREAD"}, "their own .* room for 2"),
        ({"num_workers": 6}, "hold 6 of the cluster's 6 CPUs, and Ray Data needs"),
    ],
)
def test_a_trainer_that_could_never_run_is_refused(scaling, message):
    with pytest.raises(RaytrainError, match=message):
        check_room(ScalingConfig(**scaling), NODES, reads_data=True)


@pytest.mark.parametrize(("workers", "reads_data"), [(5, True), (6, False), ((2, 50), False)])
def test_one_that_just_fits_is_not(workers, reads_data):
    assert check_room(ScalingConfig(num_workers=workers), NODES, reads_data=reads_data) is None
