"""Where a rank stands in training, and how it finds that place again in the middle of an epoch."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from pytest_raytrain.workloads.training.task import Batch


@dataclass
class Position:
    history: list[dict[str, Any]] = field(default_factory=list)
    """The summaries of the finished epochs."""
    steps: int = 0
    random_states: list[torch.Tensor] = field(default_factory=list)
    # The other fields describe the present epoch.
    batches: int = 0
    totals: torch.Tensor = field(default_factory=lambda: torch.zeros(2, dtype=torch.float64))
    """The sum of the loss over this rank's rows, and their number."""
    val_loss: float | None = None
    ids: list[torch.Tensor] = field(default_factory=list)
    """The ids of the rows trained on so far, if the loader does not repeat its order."""
    shard_state: dict[str, Any] | None = None
    """The state of Ray Data's shard, if that keeps its place in the epoch itself."""

    def keep_random_states(self, device: torch.device) -> None:
        on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
        self.random_states = [torch.get_rng_state(), *on_gpu]

    def restore_random_states(self, device: torch.device) -> None:
        torch.set_rng_state(self.random_states[0])
        if device.type == "cuda":
            torch.cuda.set_rng_state(self.random_states[1], device)


def share_of(saved: Sequence[Position], rank: int, ranks: int) -> Position:
    """Returns a rank's position, or its share of all if an elastic trainer has changed size."""
    share = saved[rank::ranks]
    return replace(
        saved[rank % len(saved)],
        totals=sum((position.totals for position in share), Position().totals),
        ids=[ids for position in share for ids in position.ids],
    )


def after_batches(
    batches: Iterable[Batch], position: Position, device: torch.device
) -> Iterator[Batch]:
    """Skips the batches that were trained on. The loader must repeat its order."""
    rest = iter(batches)
    for _ in itertools.islice(rest, position.batches):
        pass
    position.restore_random_states(device)  # Loading the skipped batches may have drawn from them.
    yield from rest


def without_rows(
    batches: Iterable[Batch], column: str, trained: torch.Tensor, batch_size: int
) -> Iterator[Batch]:
    """Yields the rows that were not trained on, in whole batches again."""
    trained = trained.sort().values
    held: Batch = {}
    for batch in batches:
        ids = batch[column].cpu().contiguous()
        new = trained[torch.searchsorted(trained, ids).clamp(max=len(trained) - 1)] != ids
        held = {
            name: torch.cat([held[name], values[new]]) if held else values[new]
            for name, values in batch.items()
        }
        # A lone last row joins the batch before it, since batch norm needs two.
        while len(held[column]) > batch_size + 1:
            yield {name: values[:batch_size] for name, values in held.items()}
            held = {name: values[batch_size:] for name, values in held.items()}
    if held and len(held[column]):
        yield held
