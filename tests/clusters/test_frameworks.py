"""Measuring must not change what a framework trains, on two real workers."""

import json
import math
import tempfile

import numpy as np
import pytest
import ray.data
import ray.train

from pytest_raytrain import metered
from pytest_raytrain.train.returning import result_of

ROWS, TOKENS, WORDS, BATCH_SIZE, EPOCHS, WORKERS = 32, 6, 16, 4, 2, 2
BOOSTS = 8


def sentences():
    return np.random.default_rng(0).integers(WORDS, size=(ROWS, TOKENS))


def data_loader():
    from torch.utils.data import DataLoader

    rows = [{"input_ids": one, "labels": one} for one in sentences()]
    return DataLoader(rows, batch_size=BATCH_SIZE, shuffle=True)


def ray_data():
    return ray.train.get_dataset_shard("train").iter_torch_batches(batch_size=BATCH_SIZE)


def tiny_model():
    """Its dropout shows any random number that is drawn out of order."""
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": TOKENS, "vocab_size": WORDS}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def sgd(model):
    import torch

    return torch.optim.SGD(model.parameters(), lr=0.1)


def with_lightning(model, batches, folder):
    import lightning.pytorch as pl
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment, prepare_trainer

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch, _):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return sgd(self)

    trainer = pl.Trainer(
        max_epochs=EPOCHS,
        accelerator="cpu",
        strategy=RayDDPStrategy(),
        plugins=[RayLightningEnvironment()],
        barebones=True,
        default_root_dir=folder,
    )
    prepare_trainer(trainer).fit(Module(), batches)


def with_transformers(model, batches, folder):
    from ray.train.huggingface.transformers import prepare_trainer
    from transformers import Trainer, TrainingArguments

    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    steps = EPOCHS * ROWS // BATCH_SIZE
    arguments = TrainingArguments(folder, max_steps=steps, use_cpu=True, **quiet)
    prepare_trainer(Trainer(model, arguments, train_dataset=batches)).train()


def with_accelerate(model, batches, folder):
    from accelerate import Accelerator

    own_loop(*Accelerator(cpu=True).prepare(model, batches))


def with_ray_torch(model, batches, folder):
    from ray.train.torch import prepare_data_loader, prepare_model

    own_loop(prepare_model(model), prepare_data_loader(batches))


def own_loop(model, batches):
    optimizer = sgd(model)
    for _ in range(EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()


# With the rows of a rank's pass. A framework shards a DataLoader, and the dataset is not split.
WAYS = [
    (with_lightning, data_loader, ROWS // WORKERS),
    (with_lightning, ray_data, ROWS),
    (with_transformers, ray_data, ROWS),
    (with_accelerate, data_loader, ROWS // WORKERS),
    (with_ray_torch, data_loader, ROWS // WORKERS),
]


def weights_after(train, batches):
    import torch

    torch.manual_seed(0)
    model = tiny_model()
    with tempfile.TemporaryDirectory() as folder:
        train(model, batches, folder)
    return torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


def trainer_of(make_trainer, train_fn, dataset=None, **arguments):
    if dataset is None:
        rows = [{"input_ids": one, "labels": one} for one in sentences()]
        dataset = ray.data.from_items(rows, override_num_blocks=1)
    return make_trainer(
        train_fn,
        num_workers=WORKERS,
        datasets={"train": dataset},
        dataset_config=ray.train.DataConfig(datasets_to_split=[]),
        **arguments,
    )


def train_in_every_way():
    untrained = weights_after(lambda *_: None, None)
    list(metered([sentences()]))  # The round that warms up.
    return untrained, [
        (weights_after(train, make()), weights_after(train, metered(make())))
        for train, make, _ in WAYS
    ]


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
def test_the_same_rows_give_the_same_weights(throughput, make_trainer, subtests):
    # They share a fit, since its workers take far longer to import them than to train.
    (fit,) = throughput.fit(lambda: trainer_of(make_trainer, train_in_every_way)).fits
    untrained, weights = fit.result.return_value
    for (train, batches, _), (plain, measured) in zip(WAYS, weights, strict=True):
        with subtests.test(f"{train.__name__}, {batches.__name__}"):
            assert measured == plain != untrained
    expected = [rows for *_, rows in WAYS for _ in range(EPOCHS)]
    counted = [[one["rows"] for one in worker["rounds"]] for worker in fit.workers]
    assert counted == [expected] * WORKERS


def weights_without_metered():
    return [weights_after(train, make()) for train, make, _ in WAYS]


def tokens(batch):
    return batch["input_ids"].numel()


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
def test_without_metered_the_tokens_are_exact_and_the_weights_the_same(throughput, make_trainer):
    measured = throughput.fit(
        lambda: trainer_of(make_trainer, weights_without_metered), tokens, train_s=math.inf
    )
    (fit,) = measured.fits
    assert (
        fit.result.return_value
        == result_of(trainer_of(make_trainer, weights_without_metered)).return_value
    )
    _, *expected = [rows * TOKENS for *_, rows in WAYS for _ in range(EPOCHS)]
    counted = [[one["rows"] for one in worker["rounds"]] for worker in fit.workers]
    assert counted == [expected] * WORKERS


def boosted_trees():
    import xgboost

    frame = ray.train.get_dataset_shard("train").materialize().to_pandas()
    matrix = xgboost.DMatrix(frame[["x"]], label=frame["y"])
    booster = xgboost.train({"nthread": 1}, matrix, BOOSTS, evals=[(matrix, "own")])
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]


@pytest.mark.throughput(min_rounds=1, max_rounds=1)
def test_xgboost_is_measured_by_its_boosting_rounds_and_grows_the_same_trees(
    throughput, make_trainer
):
    from ray.train.xgboost import XGBoostTrainer

    def make():
        rows = [{"x": float(x), "y": float(x % 7)} for x in range(ROWS)]
        dataset = ray.data.from_items(rows, override_num_blocks=1)
        return trainer_of(make_trainer, boosted_trees, dataset, trainer_cls=XGBoostTrainer)

    measured = throughput.fit(make, train_s=math.inf)
    trees = measured.fits[0].result.return_value
    assert len(trees) == BOOSTS
    assert trees == result_of(make()).return_value
    # The first two warm up, or four on a machine that takes a second for two.
    assert measured.batches in (WORKERS * (BOOSTS - 2), WORKERS * (BOOSTS - 4))
    assert measured.rows == ROWS * measured.batches
