"""A dataset whose read tasks are given functions."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

Read = Callable[[], Iterator[pa.Table]]


def read_encoded_images(reads: Sequence[Read]) -> ray.data.Dataset:
    """Unlike `read_parquet`, it lists nothing, and starts no actors to read the files' footers."""
    source = EncodedImages(reads)
    dataset: ray.data.Dataset = ray.data.read_datasource(source, override_num_blocks=len(reads))
    return dataset


class EncodedImages(ray.data.Datasource):
    """Ray names the operator after this class, and baselines hold that name."""

    def __init__(self, reads: Sequence[Read]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._reads = reads

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(read, unknown) for read in self._reads]
