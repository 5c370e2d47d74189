"""The task of a causal language model."""

from collections.abc import Sequence
from dataclasses import dataclass

import ray.data
import torch
from torch import nn

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.workloads.text.documents import Documents
from pytest_raytrain.workloads.text.tokens import Packer, from_hugging_face
from pytest_raytrain.workloads.training.task import Batch, Task

_HEAD_WIDTH = 32
# Text has about four bytes a token, and markup or other columns beside it may have many more.
_BYTES_A_TOKEN = 32


@dataclass(frozen=True, kw_only=True)
class LanguageModel(Task):
    """Trains a model to predict each next token, with cross-entropy and AdamW."""

    documents: Documents
    packer: Packer
    sequences: int
    pretrained: str = ""
    """A Hugging Face name or folder. Without one, it is a transformer of this width and depth."""
    width: int
    layers: int

    def __post_init__(self) -> None:
        if not self.pretrained:
            if self.width % _HEAD_WIDTH:
                raise RaytrainError(f"width must be a multiple of {_HEAD_WIDTH}, not {self.width}.")
            return
        config = from_hugging_face("AutoConfig", self.pretrained)
        needs = {
            "vocab_size": (self.packer.vocabulary_size, "Give it its own tokeniser"),
            "max_position_embeddings": (self.packer.length, "Lower length"),
        }
        for name, (needed, remedy) in needs.items():
            if (has := getattr(config, name, needed)) < needed:
                raise RaytrainError(
                    f"The model {self.pretrained} has a {name} of {has:,}, and the tokens need "
                    f"{needed:,}. {remedy} with --raytrain-set."
                )

    def rows(self) -> dict[str, int]:
        return {"train": self.sequences}

    def dataset(self, split: str) -> ray.data.Dataset:
        documents = self.documents.dataset(self.sequences * self.packer.length * _BYTES_A_TOKEN)
        return self.packer.sequences(documents).limit(self.sequences)

    def mock_batch(self, rows: int) -> Batch:
        return {"tokens": torch.randint(self.packer.vocabulary_size, (rows, self.packer.length))}

    def model(self, device: torch.device) -> nn.Module:
        if self.pretrained:
            loaded: nn.Module = from_hugging_face("AutoModelForCausalLM", self.pretrained)
            return loaded.train()
        return _Transformer(self.packer, self.width, self.layers)

    def loss(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        tokens = batch["tokens"].long()
        output = model(tokens[:, :-1])
        logits = getattr(output, "logits", output)
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    def optimisers(self, model: nn.Module) -> Sequence[torch.optim.Optimizer]:
        return [torch.optim.AdamW(model.parameters(), lr=1e-5 if self.pretrained else 1e-3)]


class _Transformer(nn.Module):
    def __init__(self, packer: Packer, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(packer.vocabulary_size, width)
        self.places = nn.Embedding(packer.length, width)
        layer = nn.TransformerEncoderLayer(
            width, width // _HEAD_WIDTH, 4 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        norm = nn.LayerNorm(width)
        self.layers = nn.TransformerEncoder(layer, layers, norm, enable_nested_tensor=False)
        self.head = nn.Linear(width, packer.vocabulary_size)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, tokens.device)
        hidden = self.tokens(tokens) + self.places.weight[:length]
        logits: torch.Tensor = self.head(self.layers(hidden, mask, is_causal=True))
        return logits
