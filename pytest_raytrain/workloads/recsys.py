"""The recommendation task: TorchRec's DLRM-DCN. This module imports without TorchRec."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ray.data
import ray.train
import torch
import torch.distributed as dist
from torch import nn

from pytest_raytrain.cluster.gpus import ask_gpu_node
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.store import S3Store
from pytest_raytrain.workloads import tables
from pytest_raytrain.workloads.tabular import criteo
from pytest_raytrain.workloads.tabular.criteo import CARDINALITIES, DENSE, SPARSE
from pytest_raytrain.workloads.training.task import Batch, Task

_LEARNING_RATE = 0.005


class Recsys(Task):
    """Embedding tables are sharded over the ranks, and the dense layers replicated."""

    sharded = True

    def __init__(
        self,
        store: S3Store,
        *,
        files: int,
        rows_per_file: int,
        data: str | None = None,
        max_cardinality: int | None = None,
        embedding_size: int = 128,
    ) -> None:
        """The last file validates. The layers' widths are in proportion to `embedding_size`."""
        if reason := self.unavailable():
            raise RaytrainError(reason)
        if data:
            whole = tables.existing(store, data, files, criteo.COLUMNS)
        else:
            whole = tables.generated(store, "criteo", criteo.table, files=files, rows=rows_per_file)
        self._tables = {"train": whole}
        if len(whole.paths) > 1:
            self._tables["train"] = replace(whole, paths=whole.paths[:-1], rows=whole.rows[:-1])
            self._tables["val"] = replace(whole, paths=whole.paths[-1:], rows=whole.rows[-1:])
        self._vocabularies = criteo.vocabularies_of(self._tables["train"])
        self._counts = [min(count, max_cardinality or count) for count in CARDINALITIES]
        self._width = embedding_size

    @staticmethod
    def unavailable() -> str | None:
        """Says why TorchRec cannot be used and how to get it. Returns None if it can.

        On a cluster with GPUs it asks one of those nodes, since the driver's may have none.
        """
        if ray.is_initialized() and ray.cluster_resources().get("GPU"):
            return ask_gpu_node((), _why_no_torchrec)
        return _why_no_torchrec()

    def rows(self) -> dict[str, int]:
        return {split: sum(files.rows) for split, files in self._tables.items()}

    def dataset(self, split: str) -> ray.data.Dataset:
        return criteo.dataset(self._tables[split], self._vocabularies)

    def mock_batch(self, rows: int) -> Batch:
        return {
            "dense": torch.rand(rows, len(DENSE)),
            "sparse": torch.stack([torch.randint(count, (rows,)) for count in self._counts], dim=1),
            "label": torch.randint(2, (rows,)).float(),
        }

    def model(self, device: torch.device) -> nn.Module:
        from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
        from torchrec.models.dlrm import DLRM_DCN

        width = self._width
        configs = [
            EmbeddingBagConfig(
                name=name, embedding_dim=width, num_embeddings=count, feature_names=[name]
            )
            for name, count in zip(SPARSE, self._counts, strict=True)
        ]
        model: nn.Module = DLRM_DCN(
            # The meta device allocates nothing, so a rank never holds more than its shards.
            EmbeddingBagCollection(configs, device=torch.device("meta")),
            dense_in_features=len(DENSE),
            dense_arch_layer_sizes=[4 * width, 2 * width, width],
            over_arch_layer_sizes=[8 * width, 8 * width, 4 * width, 2 * width, 1],
            dcn_num_layers=3,
            dcn_low_rank_dim=4 * width,
            dense_device=device,
        )
        return model

    def distribute(self, model: nn.Module, device: torch.device) -> nn.Module:
        from torchrec.distributed import DistributedModelParallel
        from torchrec.distributed.planner import (
            EmbeddingShardingPlanner,
            ParameterConstraints,
            Topology,
        )
        from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

        embeddings = model.get_submodule("sparse_arch").parameters()
        apply_optimizer_in_backward(torch.optim.Adagrad, embeddings, {"lr": _LEARNING_RATE})
        # On a GPU the planner may also split a table that is too large for one.
        whole = {name: ParameterConstraints(sharding_types=["table_wise"]) for name in SPARSE}
        planner = EmbeddingShardingPlanner(
            Topology(**topology(device)),
            constraints=whole if device.type == "cpu" else None,
        )
        plan = planner.collective_plan(model, pg=dist.group.WORLD)
        sharded: nn.Module = DistributedModelParallel(model, device=device, plan=plan)
        return sharded

    def loss(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        from torchrec import KeyedJaggedTensor

        indices = batch["sparse"]
        values = (indices % indices.new_tensor(self._counts)).T.flatten()
        lengths = torch.ones_like(values, dtype=torch.int32)
        logits = model(batch["dense"], KeyedJaggedTensor(SPARSE, values, lengths=lengths))
        return nn.functional.binary_cross_entropy_with_logits(logits.squeeze(1), batch["label"])

    def optimisers(self, model: nn.Module) -> Sequence[torch.optim.Optimizer]:
        """Returns the dense layers' optimiser. The backward pass updates the embeddings."""
        from torchrec.optim.optimizers import in_backward_optimizer_filter

        dense = [weight for _, weight in in_backward_optimizer_filter(model.named_parameters())]
        return [torch.optim.Adagrad(dense, lr=_LEARNING_RATE)]

    def weights(self, model: nn.Module) -> dict[str, torch.Tensor]:
        """Returns this rank's weights, and the state of the embeddings' own optimiser."""
        sharded: Any = model
        fused = sharded.fused_optimizer.state_dict()["state"]
        tensors = dict(model.state_dict()) | {
            f"{name}:{part}": tensor
            for name, state in fused.items()
            for part, tensor in state.items()
        }
        return {
            f"{name}:{number}": local
            for name, tensor in tensors.items()
            for number, local in enumerate(_local_parts(tensor))
        }


def _why_no_torchrec() -> str | None:
    try:
        import torchrec.models.dlrm  # noqa: F401
    except Exception as error:  # A CUDA build of FBGEMM raises OSError without CUDA.
        return (
            f"TorchRec does not import ({error}). With CUDA: pip install torchrec. Without: "
            "pip install 'pytest-raytrain[recsys-cpu]' && pip install --no-deps torchrec"
        )
    return None


def topology(device: torch.device) -> dict[str, Any]:
    """By itself the planner takes all ranks to share one host, and every GPU to have 32 GiB."""
    context = ray.train.get_context()
    arguments = {"world_size": context.get_world_size(), "compute_device": device.type}
    if device.type == "cuda":
        arguments["local_world_size"] = context.get_local_world_size()
        arguments["hbm_cap"] = torch.cuda.get_device_properties(device).total_memory
    return arguments


def _local_parts(tensor: Any) -> list[torch.Tensor]:
    if hasattr(tensor, "local_shards"):
        return [shard.tensor for shard in tensor.local_shards()]
    return [tensor]
