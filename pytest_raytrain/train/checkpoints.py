"""The training loop's checkpoints."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
import torch

from pytest_raytrain.measure.metered import timed
from pytest_raytrain.train.task import Task


@dataclass(frozen=True)
class Learner:
    """What a rank has learnt. Without a model, a checkpoint holds only the history."""

    task: Task
    model: torch.nn.Module | None = None
    optimisers: Sequence[torch.optim.Optimizer] = ()

    def report(self, history: list[dict[str, Any]]) -> None:
        """Every rank must call it."""
        writes = self.task.sharded or ray.train.get_context().get_world_rank() == 0
        with tempfile.TemporaryDirectory() as folder:
            with timed("checkpoint_save"):
                if writes:
                    states = [optimiser.state_dict() for optimiser in self.optimisers]
                    torch.save((history, self._weights(), states), self._file(folder))
            with timed("checkpoint_report"):
                checkpoint = ray.train.Checkpoint.from_directory(folder) if writes else None
                ray.train.report(history[-1], checkpoint)

    def resume(self) -> list[dict[str, Any]]:
        """The history up to the last checkpoint, if there is one."""
        if (checkpoint := ray.train.get_checkpoint()) is None:
            return []
        with ExitStack() as stack:
            with timed("checkpoint_download"):
                folder = stack.enter_context(checkpoint.as_directory())
            with timed("checkpoint_load"), torch.no_grad():
                history, weights, states = torch.load(self._file(folder), map_location="cpu")
                for name, tensor in self._weights().items():
                    tensor.copy_(weights[name])
                for optimiser, state in zip(self.optimisers, states, strict=True):
                    optimiser.load_state_dict(state)
        return list(history)

    def _weights(self) -> dict[str, torch.Tensor]:
        return {} if self.model is None else self.task.weights(self.model)

    def _file(self, folder: str) -> Path:
        rank = ray.train.get_context().get_world_rank() if self.task.sharded else 0
        return Path(folder) / f"rank{rank}.pt"
