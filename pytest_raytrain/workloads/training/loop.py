"""The one training loop, as a rank runs it."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray.train.torch
import torch
import torch.distributed as dist

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.fits.rounds import ACCELERATOR
from pytest_raytrain.measure.ranks.metered import metered, timed
from pytest_raytrain.measure.rows import size
from pytest_raytrain.model.accelerators import step_seconds
from pytest_raytrain.workloads.training.checkpoints import ModelState
from pytest_raytrain.workloads.training.loaders import MockLoader, on_device
from pytest_raytrain.workloads.training.resuming import (
    Position,
    after_batches,
    share_of,
    without_rows,
)
from pytest_raytrain.workloads.training.settings import TrainingSettings
from pytest_raytrain.workloads.training.task import Batch

Select = Callable[[Iterable[Batch]], Iterator[Batch]]

# The last round lasts until the train function returns. Closing a DataLoader's processes takes
# seconds, so a finished loop stays here until its worker ends.
_finished: list["Loop"] = []


class Loop:
    def __init__(self, settings: TrainingSettings) -> None:
        self._settings, self._task = settings, settings.task
        self._device = ray.train.torch.get_device()
        self._rows = self._task.rows()
        # Ray Data takes its place in an epoch only with the first request for a shard.
        later = {"train"} if settings.loader.resumes_itself else set()
        self._batches = {split: self._load(split) for split in self._rows if split not in later}
        self._awaits_notice = settings.checkpoint_on_notice
        self._trains = not (settings.skip_train_step or settings.emulate)
        self._validates = "val" in self._rows and not (settings.skip_val_step or settings.emulate)
        self._state = ModelState(self._task)
        if self._trains or self._validates:
            torch.manual_seed(settings.seed)
            model = self._task.distribute(self._task.model(self._device), self._device)
            self._state = ModelState(self._task, model, self._task.optimisers(model))

    def run(self) -> list[dict[str, Any]]:
        """Returns a summary of each epoch, which is the same on every rank."""
        position, select = self._resume()
        while len(position.history) < self._settings.epochs:
            summary = self._epoch(position, select)
            position, select = Position([*position.history, summary], steps=position.steps), iter
            if self._settings.checkpoints:
                self._checkpoint(position, summary)
        _finished.append(self)
        return position.history

    def _load(self, split: str) -> Iterable[Batch]:
        rows = self._settings.batch_size if split == "train" else self._settings.val_batch_size
        return self._settings.loader.batches(self._task, split, rows, self._device)

    def _resume(self) -> tuple[Position, Select]:
        """Returns where to go on, and a function that picks the batches left of that epoch."""
        saved = self._state.resume()
        if self._settings.loader.resumes_itself:
            ray.train.get_dataset_shard("train", saved[0].shard_state if saved else None)
            self._batches["train"] = self._load("train")
        if not saved:
            return Position(), iter
        rank, ranks = dist.get_rank(), dist.get_world_size()
        position = share_of(saved, rank, ranks)
        position.restore_random_states(self._device)
        if self._settings.loader.resumes_itself or not any(other.batches for other in saved):
            return position, iter
        if self._task.row_id and (trained := [ids for other in saved for ids in other.ids]):
            column, ids, rows = self._task.row_id, torch.cat(trained), self._settings.batch_size
            return position, lambda batches: without_rows(batches, column, ids, rows)
        if len(saved) != ranks:
            raise RaytrainError(
                f"The checkpoint counts the batches of {len(saved)} ranks, so {ranks} cannot "
                "resume from it in the middle of an epoch."
            )
        return position, lambda batches: after_batches(batches, position, self._device)

    def _epoch(self, position: Position, select: Select) -> dict[str, Any]:
        settings, epoch = self._settings, len(position.history)
        if set_epoch := getattr(self._batches["train"], "set_epoch", None):
            set_epoch(epoch)
        position.totals = position.totals.to(self._device)
        for batch, rows in self._in_step("train", select):
            position.totals += self._weighted(self._train_step(batch, rows), rows)
            position.steps += 1
            if rows:
                position.batches += 1
                if settings.keeps_ids and batch:
                    position.ids.append(batch[str(self._task.row_id)].to("cpu", copy=True))
            if settings.validate_every and position.steps % settings.validate_every == 0:
                position.val_loss = self._validate()
            is_due = settings.checkpoint_every and position.steps % settings.checkpoint_every == 0
            if self._has_new_notice() or is_due:
                self._checkpoint(position, {"epoch": epoch, "steps": position.steps})
        loss, rows = self._mean(position.totals)
        return {
            "epoch": epoch,
            "steps": position.steps,
            "rows": rows,
            "left_out": self._rows["train"] - rows,
            "loss": loss if self._trains else None,
            "val_loss": position.val_loss if settings.validate_every else self._validate(),
        }

    def _has_new_notice(self) -> bool:
        """Tells of a preemption notice only once. Ray gives all ranks the same answer."""
        if self._awaits_notice and ray.train.get_preemption_info():
            self._awaits_notice = False
            return True
        return False

    def _checkpoint(self, position: Position, metrics: dict[str, Any]) -> None:
        position.keep_random_states(self._device)
        if self._settings.loader.resumes_itself:
            shard: Any = ray.train.get_dataset_shard("train")
            position.shard_state = shard.state_dict()
        self._state.report(position, metrics, waits=not self._settings.async_upload)

    def _train_step(self, batch: Batch | None, rows: int) -> torch.Tensor | None:
        if (emulate := self._settings.emulate) and rows:
            with timed(ACCELERATOR):
                time.sleep(step_seconds(emulate, rows))
        if not self._trains:
            return None
        loss = self._loss(batch, self._settings.batch_size)
        # A rank that has run out of rows still joins the all-reduce, with gradients of zero.
        (loss * (1 if rows else 0)).backward()  # type: ignore[no-untyped-call]
        for optimiser in self._state.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach()

    def _validate(self) -> float | None:
        if "val" not in self._rows:
            return None
        model, totals = self._state.model or torch.nn.Identity(), self._zeros()
        model.eval()
        with torch.no_grad():
            for batch, rows in self._in_step("val"):
                loss = self._loss(batch, self._settings.val_batch_size) if self._validates else None
                totals += self._weighted(loss, rows)
        model.train()
        return self._mean(totals)[0] if self._validates else None

    def _loss(self, batch: Batch | None, batch_size: int) -> torch.Tensor:
        assert self._state.model is not None
        batch = batch or on_device(self._task.mock_batch(batch_size), self._device)
        return self._task.loss(self._state.model, batch)

    def _in_step(self, split: str, select: Select = iter) -> Iterator[tuple[Batch | None, int]]:
        """Yields each batch and its number of rows, until every rank has run out.

        A rank that runs out early repeats its last batch as one of no rows. It then still joins the
        others' collectives and optimiser steps, so nobody hangs and the replicas stay equal.
        """
        last = None

        def loaded() -> Iterator[Batch]:
            nonlocal last
            for batch in self._batches[split]:
                last = batch  # Skipped batches count too, since a restart may skip them all.
                yield batch

        # The mock loader's rows are made up.
        ids = None if isinstance(self._settings.loader, MockLoader) else self._task.row_id
        steps = self._settings.round_steps if split == "train" else 0
        for batch in metered(select(loaded()), split, steps or None, row_ids=ids):
            self._any_rank(has_batch=True)
            yield batch, size(batch)
        while self._any_rank(has_batch=False):
            yield last, 0

    def _any_rank(self, *, has_batch: bool) -> bool:
        # A tensor that is copied from the CPU would wait for the GPU at every step.
        flag = torch.full((), int(has_batch), device=self._device)
        dist.all_reduce(flag)
        return has_batch or bool(flag)

    def _zeros(self) -> torch.Tensor:
        return torch.zeros(2, dtype=torch.float64, device=self._device)

    def _weighted(self, loss: torch.Tensor | None, rows: int) -> torch.Tensor:
        """Returns the loss times the rows, and the rows, to be added to a rank's totals."""
        pair = self._zeros() + rows
        if loss is not None and rows:
            pair[0] *= loss
        return pair

    def _mean(self, totals: torch.Tensor) -> tuple[float | None, int]:
        """Returns the mean loss and the number of rows, over all ranks."""
        dist.all_reduce(totals)
        loss, rows = totals.tolist()
        return (loss / rows if rows else None), int(rows)
