"""The training loop's checkpoints."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
import torch

from pytest_raytrain.measure.ranks.metered import timed
from pytest_raytrain.workloads.training.resuming import Position
from pytest_raytrain.workloads.training.task import Task


@dataclass(frozen=True)
class ModelState:
    """What a rank has learnt. Without a model, a checkpoint holds only the positions."""

    task: Task
    model: torch.nn.Module | None = None
    optimisers: Sequence[torch.optim.Optimizer] = ()

    def report(self, position: Position, metrics: dict[str, Any], *, waits: bool) -> None:
        """Saves a checkpoint. Every rank must call it, and waits for the upload if it `waits`."""
        rank = ray.train.get_context().get_world_rank()
        with ExitStack() as stack:
            folder = tempfile.mkdtemp()
            stack.callback(shutil.rmtree, folder)
            with timed("checkpoint_save"):
                torch.save(vars(position), Path(folder) / f"position{rank:06}.pt")
                if self.task.sharded or rank == 0:
                    states = [optimiser.state_dict() for optimiser in self.optimisers]
                    torch.save(
                        {"weights": self._weights(), "optimisers": states}, self._file(folder)
                    )
            upload: dict[str, Any] = {}
            if not waits:
                upload["checkpoint_upload_mode"] = ray.train.CheckpointUploadMode.ASYNC
                stack.pop_all()  # Ray deletes the folder once it has uploaded it.
            with timed("checkpoint_report"):
                ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder), **upload)

    def resume(self) -> list[Position]:
        """Loads the last checkpoint, if there is one. Returns where each rank stood in it."""
        if (checkpoint := ray.train.get_checkpoint()) is None:
            return []
        with ExitStack() as stack:
            with timed("checkpoint_download"):
                folder = stack.enter_context(checkpoint.as_directory())
            with timed("checkpoint_load"), torch.no_grad():
                saved = torch.load(self._file(folder), map_location="cpu")
                for name, tensor in self._weights().items():
                    tensor.copy_(saved["weights"][name])
                for optimiser, state in zip(self.optimisers, saved["optimisers"], strict=True):
                    optimiser.load_state_dict(state)
                files = sorted(Path(folder).glob("position*.pt"))
                return [Position(**torch.load(file, map_location="cpu")) for file in files]

    def _weights(self) -> dict[str, torch.Tensor]:
        return {} if self.model is None else self.task.weights(self.model)

    def _file(self, folder: str) -> Path:
        rank = ray.train.get_context().get_world_rank() if self.task.sharded else 0
        return Path(folder) / f"rank{rank}.pt"
