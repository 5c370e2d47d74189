"""An embedding job. The benchmark commits a copy of it, and then edits that."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import ray.data
import torch
from transformers import AutoModel, AutoTokenizer

from pytest_raytrain import Cluster, Throughput

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ACTORS = 2
WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog", "near", "river"]

Batch = dict[str, Any]


def sentences(batch: Batch) -> Batch:
    texts = [" ".join(np.random.default_rng(number).choice(WORDS, 30)) for number in batch["id"]]
    return {"id": batch["id"], "text": texts}


class Embed:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        self.tokeniser = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL).eval()

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> Batch:
        tokens = self.tokeniser(list(batch["text"]), padding=True, return_tensors="pt")
        return {"id": batch["id"], "embedding": self.pooled(tokens)}

    def pooled(self, tokens: Any) -> Any:
        return self.model(**tokens).last_hidden_state.mean(dim=1).numpy()


def test_embed(throughput: Throughput, ray_cluster: Cluster, tmp_path: Path) -> None:
    ids: Any = ray.data.range(200_000, override_num_blocks=2000)
    pool = ray.data.ActorPoolStrategy(size=ACTORS)
    embedded = ids.map_batches(sentences).map_batches(
        Embed, batch_size=25, compute=pool, num_cpus=0
    )
    throughput.job(lambda: embedded.write_parquet(tmp_path), steady=True)
    first = pq.read_table(tmp_path).sort_by("id")["embedding"][0]
    throughput.check("first embedding", np.asarray(first.as_py())[:4], rtol=1e-3)
