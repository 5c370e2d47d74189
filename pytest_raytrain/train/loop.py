"""The one training loop, as a rank runs it."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import ray.train.torch
import torch
import torch.distributed as dist

from pytest_raytrain.measure.batches import size
from pytest_raytrain.measure.fit_rounds import ACCELERATOR
from pytest_raytrain.measure.metered import metered, timed
from pytest_raytrain.train.checkpoints import Learner
from pytest_raytrain.train.loaders import on_device
from pytest_raytrain.train.task import Batch
from pytest_raytrain.train.training import PROFILES, Training

# The last round lasts until the train function returns. Closing a DataLoader's processes takes
# seconds, so a finished loop stays here until its worker ends.
_finished: list["Loop"] = []


class Loop:
    def __init__(self, plan: Training) -> None:
        self._plan, self._task = plan, plan.task
        self._device = ray.train.torch.get_device()
        self._rows = self._task.rows()
        sizes = {"train": plan.batch_size, "val": plan.val_batch_size}
        self._batches = {
            split: plan.loader.batches(self._task, split, sizes[split], self._device)
            for split in self._rows
        }
        self._trains = not (plan.skip_train_step or plan.emulate)
        self._validates = "val" in self._rows and not (plan.skip_val_step or plan.emulate)
        self._learner = Learner(self._task)
        if self._trains or self._validates:
            torch.manual_seed(plan.seed)
            model = self._task.distribute(self._task.model(self._device), self._device)
            self._learner = Learner(self._task, model, self._task.optimisers(model))

    def run(self) -> list[dict[str, Any]]:
        """A summary of each epoch, the same on every rank."""
        history = self._learner.resume()
        while len(history) < self._plan.epochs:
            steps = history[-1]["steps"] if history else 0
            history.append({"epoch": len(history), **self._epoch(steps)})
            if self._plan.checkpoints:
                self._learner.report(history)
        _finished.append(self)
        return history

    def _epoch(self, steps: int) -> dict[str, Any]:
        every, val_loss = self._plan.validate_every, None
        totals = self._zeros()
        for batch, rows in self._in_step("train"):
            totals += self._weighted(self._train_step(batch, rows), rows)
            steps += 1
            if every and steps % every == 0:
                val_loss = self._validate()
        loss, rows = self._mean(totals)
        return {
            "steps": steps,
            "rows": rows,
            "left_out": self._rows["train"] - rows,
            "loss": loss if self._trains else None,
            "val_loss": val_loss if every else self._validate(),
        }

    def _train_step(self, batch: Batch | None, rows: int) -> torch.Tensor | None:
        if (emulate := self._plan.emulate) and rows:
            with timed(ACCELERATOR):
                time.sleep(PROFILES[emulate] * rows if isinstance(emulate, str) else emulate)
        if not self._trains:
            return None
        loss = self._loss(batch, self._plan.batch_size)
        (loss * bool(rows)).backward()  # type: ignore[no-untyped-call]
        for optimiser in self._learner.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach()

    def _validate(self) -> float | None:
        if "val" not in self._rows:
            return None
        model, totals = self._learner.model or torch.nn.Identity(), self._zeros()
        model.eval()
        with torch.no_grad():
            for batch, rows in self._in_step("val"):
                loss = self._loss(batch, self._plan.val_batch_size) if self._validates else None
                totals += self._weighted(loss, rows)
        model.train()
        return self._mean(totals)[0] if self._validates else None

    def _loss(self, batch: Batch | None, batch_size: int) -> torch.Tensor:
        assert self._learner.model is not None
        batch = batch or on_device(self._task.mock_batch(batch_size), self._device)
        return self._task.loss(self._learner.model, batch)

    def _in_step(self, split: str) -> Iterator[tuple[Batch | None, int]]:
        """Each batch with its rows, until every rank has run out.

        A rank that runs out early repeats its last batch as one of no rows. It then still joins the
        others' collectives and optimiser steps, so nobody hangs and the replicas stay equal.
        """
        batches: Iterable[Batch] = metered(self._batches[split], phase=split)
        batch = None
        for batch in batches:
            self._anyone(True)
            yield batch, size(batch)
        while self._anyone(False):
            yield batch, 0

    def _anyone(self, has_batch: bool) -> bool:
        flag = torch.tensor(int(has_batch), device=self._device)
        dist.all_reduce(flag)
        return has_batch or bool(flag)

    def _zeros(self) -> torch.Tensor:
        return torch.zeros(2, dtype=torch.float64, device=self._device)

    def _weighted(self, loss: torch.Tensor | None, rows: int) -> torch.Tensor:
        pair = self._zeros() + rows
        if loss is not None and rows:
            pair[0] *= loss
        return pair

    def _mean(self, totals: torch.Tensor) -> tuple[float | None, int]:
        """The loss and the rows, over all ranks."""
        dist.all_reduce(totals)
        loss, rows = totals.tolist()
        return (loss / rows if rows else None), int(rows)
