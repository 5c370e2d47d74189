"""The training loop goes on in the middle of an epoch."""

import math
import random

import pytest
import torch

from pytest_raytrain import RaytrainError
from pytest_raytrain.workloads import RayDataLoader, Task, TorchLoader, Training
from pytest_raytrain.workloads.training.resuming import Position, share_of, without_rows


class Noisy(Task):
    """Random in its order, its transform and its model, and a batch longer on rank 0."""

    row_id = "id"

    def rows(self):
        return {"train": 41}

    def read(self, split, shard, shards, epoch):
        for row in random.Random(epoch).sample(range(41), 41)[shard::shards]:
            yield {"id": row, "x": math.sin(row) + torch.rand(1)}

    def model(self, device):
        layers = [torch.nn.Linear(1, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)]
        return torch.nn.Sequential(*layers)

    def loss(self, model, batch):
        return torch.nn.functional.mse_loss(model(batch["x"]), 3 * batch["x"])

    def optimisers(self, model):
        return [torch.optim.Adam(model.parameters(), lr=0.01)]


def weights(recovery):
    with recovery.result.checkpoint.as_directory() as folder:
        return torch.load(f"{folder}/rank0.pt")["weights"]


def test_with_a_repeatable_loader_a_fault_changes_no_weight(
    make_trainer, train_faults, ray_mock_gpu_cluster
):
    loader = TorchLoader(shuffle_buffer=8)
    training = Training(task=Noisy(), loader=loader, epochs=3, batch_size=4, checkpoint_every=4)

    def run():
        return train_faults.run(
            lambda: training.trainer(make_trainer, num_workers=2, max_failures=1), rows=41, epochs=3
        )

    calm = run()
    train_faults.kill_worker(step=11)
    recovery = run()
    assert (calm.restarts, recovery.restarts, recovery.lost, recovery.repeated) == (0, 1, {}, {})
    assert recovery.faults[0].steps_lost == 3
    assert recovery.result.return_value == calm.result.return_value
    torch.testing.assert_close(weights(recovery), weights(calm), rtol=0, atol=0)


def test_the_rows_that_are_left_come_in_whole_batches():
    batches = [{"id": ids, "x": 2 * ids} for ids in torch.arange(20).flip(0).split(4)]
    trained = torch.tensor([17, 3, 8, 9, 10, 11, 0])
    left = list(without_rows(batches, "id", trained, 4))
    assert [batch["id"].tolist() for batch in left] == [
        *([19, 18, 16, 15], [14, 13, 12, 7], [6, 5, 4, 2, 1])
    ]
    assert all(torch.equal(batch["x"], 2 * batch["id"]) for batch in left)
    assert list(without_rows(batches, "id", torch.arange(20), 4)) == []


@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_another_number_of_ranks_shares_out_what_was_trained(ranks):
    saved = [Position(totals=torch.ones(2), ids=[torch.tensor([rank])]) for rank in range(3)]
    shares = [share_of(saved, rank, ranks) for rank in range(ranks)]
    assert sorted(int(ids) for share in shares for ids in share.ids) == [0, 1, 2]
    assert sum(share.totals for share in shares).tolist() == [3, 3]


def test_a_resume_that_could_not_be_exact_is_refused():
    task = Noisy()
    task.row_id = None
    with pytest.raises(RaytrainError, match="RayDataLoader does not repeat its order"):
        Training(task=task, loader=RayDataLoader(), checkpoint_every=4)
