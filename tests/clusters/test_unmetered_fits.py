"""Real fits of train functions without `metered`."""

import itertools
import time

import pytest
import ray.data
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pytest_raytrain.train import measuring

pytestmark = pytest.mark.throughput(min_rounds=2, max_rounds=2)


def maker(make_trainer, train_fn, rows, **arguments):
    datasets = {name: ray.data.range(count, override_num_blocks=2) for name, count in rows.items()}
    return lambda: make_trainer(
        train_fn, trainer_cls=DataParallelTrainer, num_workers=2, datasets=datasets, **arguments
    )


def test_names_tell_the_training_and_an_endless_one_is_ended(throughput, make_trainer):
    def train():
        for epoch in itertools.count():
            for name in ("valid", "train"):
                for _ in ray.train.get_dataset_shard(name).iter_rows():
                    pass
            ray.train.report({"epoch": epoch})

    measured = throughput.fit(maker(make_trainer, train, {"train": 40, "valid": 6}), train_s=0)
    assert (measured.rows, measured.rounds) == (80, 2)
    assert measured.metrics["valid_rows_per_s"] > 0
    assert measured.fits[0].result.error is None


@pytest.mark.throughput(min_rounds=1, max_rounds=1)
def test_a_trainer_that_takes_all_its_rows_at_once_is_measured_as_a_whole(throughput, make_trainer):
    def train():
        ray.train.get_dataset_shard("rows").materialize().to_pandas()
        time.sleep(2)

    measured = throughput.fit(maker(make_trainer, train, {"rows": 40}))
    assert measured.rows == 40
    assert measured.seconds >= 1


def test_a_rank_that_waits_for_those_that_were_ended_is_killed(
    throughput, make_trainer, monkeypatch
):
    def train():
        while ray.train.get_context().get_world_rank():
            time.sleep(1)
        while True:
            list(ray.train.get_dataset_shard("train").iter_batches())

    monkeypatch.setattr(measuring, "_GRACE_S", 1)
    whole = ray.train.DataConfig(datasets_to_split=[])
    make = maker(make_trainer, train, {"train": 40}, dataset_config=whole)
    (fit,) = throughput.fit(make, train_s=0).fits
    assert ([worker["rows"] for worker in fit.workers], fit.result) == ([80, 0], None)
