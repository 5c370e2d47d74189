"""Ray's asynchronous upload and its own mid-epoch resume, under the ledger."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pytest_raytrain import NotRecovered, metered
from pytest_raytrain.ray_compat.train import require_data_resume


def slow_upload(checkpoint, name):
    time.sleep(1)
    return ray.train.get_context().get_storage().persist_current_checkpoint(checkpoint, name)


def uploads_beside_training(config):
    """With a `place`, it notes its step there too, as if a report that returned were saved."""
    steps = 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            steps = int(Path(config["place"] or folder, "steps").read_text())
    for _ in metered(np.arange(steps * 5, 60).reshape(-1, 5), row_ids=list):
        steps += 1
        if steps % 4 == 0:
            folder = tempfile.mkdtemp()
            for one in filter(None, [folder, config["place"]]):
                Path(one, "steps").write_text(f"{steps:08}")
            ray.train.report(
                {},
                ray.train.Checkpoint.from_directory(folder),
                checkpoint_upload_mode=ray.train.CheckpointUploadMode.ASYNC,
                checkpoint_upload_fn=slow_upload,
            )
            if steps == 8 and not checkpoint:
                time.sleep(60)  # The kill comes from the upload's thread meanwhile.


@pytest.mark.parametrize("trusts_report", [False, True])
def test_a_kill_in_an_upload_resumes_from_the_last_whole_checkpoint(
    make_trainer, train_faults, ray_mock_gpu_cluster, tmp_path, trusts_report
):
    train_faults.kill_during_checkpoint(step=8)
    recovery = train_faults.run(
        lambda: make_trainer(
            uploads_beside_training,
            train_loop_config={"place": trusts_report and str(tmp_path)},
            trainer_cls=DataParallelTrainer,
            max_failures=1,
        ),
        rows=60,
        epochs=1,
    )
    assert recovery.lost == ({0: list(range(20, 40))} if trusts_report else {})
    assert (recovery.repeated, recovery.faults[0].steps_lost) == ({}, 4)
    assert recovery.blocked_in_report_s < recovery.final_upload_s
    assert recovery.final_upload_s > 0.5


def resumes_by_ray():
    """Two epochs of five steps, with a checkpoint after every third step."""
    saved = {"epoch": 0, "steps": 0, "shard": None}
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            saved = json.loads(Path(folder, "state").read_text())
    shard, steps = ray.train.get_dataset_shard("train", saved["shard"]), saved["steps"]
    for epoch in range(saved["epoch"], 2):
        for _ in metered(shard.iter_batches(batch_size=10), row_ids="id"):
            steps += 1
            if steps % 3 == 0:
                with tempfile.TemporaryDirectory() as folder:
                    state = {"epoch": epoch, "steps": steps, "shard": shard.state_dict()}
                    Path(folder, "state").write_text(json.dumps(state))
                    ray.train.report({}, ray.train.Checkpoint.from_directory(folder))


@pytest.fixture
def resume_across_epochs(make_trainer, train_faults, ray_mock_gpu_cluster, tmp_path):
    def run(**config):
        pq.write_table(pa.table({"id": range(50)}), tmp_path / "rows.parquet")
        require_data_resume()
        configs = {"train": ray.train.DatasetCheckpointConfig("id", **config)}
        train_faults.kill_during_checkpoint(step=6)
        return train_faults.run(
            lambda: make_trainer(
                resumes_by_ray,
                datasets={"train": ray.data.read_parquet(str(tmp_path / "rows.parquet"))},
                dataset_config=ray.train.DataConfig(dataset_checkpoint_configs=configs),
                trainer_cls=DataParallelTrainer,
                max_failures=1,
            ),
            rows=50,
            epochs=2,
        )

    return run


def test_rays_own_resume_loses_and_repeats_no_row(resume_across_epochs):
    recovery = resume_across_epochs(delete_checkpoints_after_epoch=False)
    assert (recovery.lost, recovery.repeated) == ({}, {})
    assert 0 < recovery.faults[0].first_batch_s <= recovery.faults[0].replay_s


def test_by_default_ray_cannot_resume_in_an_epoch_that_has_since_ended(resume_across_epochs):
    """The manual says so. The error is a task's, which loses its attributes when it is pickled."""
    with pytest.raises(NotRecovered, match=r"(?s)failed on rank 0.*resumes_by_ray.*no files found"):
        resume_across_epochs()
