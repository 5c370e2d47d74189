"""Tells what a Ray Data write is about to do, before it has touched its destination."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.ray_compat.feature import Feature

WRITES = Feature("following a job's writes", write="ray.data:Dataset.write_datasink")
SINKS = Feature(
    "telling where a write goes", files="ray.data.datasource.file_datasink:_FileDatasink"
)


def before_writes(call: Callable[[Any, Any], object]) -> AbstractContextManager[None]:
    """Passes the dataset and the sink of each write to `call`, which may refuse it by raising."""

    def write(plain: Any, dataset: Any, datasink: Any, *args: Any, **options: Any) -> Any:
        call(dataset, datasink)
        return plain(dataset, datasink, *args, **options)

    return once_imported("ray.data", lambda: WRITES.instead_of("write", write))


def destination_of(datasink: Any) -> str:
    """Returns a path or a URL. A sink that writes no files has only its name, as in `sql://`."""
    name = type(datasink).__name__.lstrip("_").lower().removesuffix("datasink")
    return _folder_of(datasink) or f"{name or 'datasink'}://"


@SINKS.or_else(None)
def _folder_of(datasink: Any) -> str | None:
    if not isinstance(datasink, SINKS.files):
        return None
    # Ray wraps a filesystem in one that retries.
    return place_in(datasink.filesystem.unwrap(), str(datasink.path), datasink.unresolved_path)


def place_in(filesystem: Any, path: str, as_given: object = "") -> str:
    """Returns the path in one of Arrow's filesystems as a local path, or else as a URL."""
    scheme, has_scheme, _ = str(as_given).partition("://")
    kind, path = filesystem.type_name, path.partition("://")[2] or path
    if kind == "subtree":
        kind, path = filesystem.base_fs.type_name, f"{filesystem.base_path}{path.lstrip('/')}"
    if kind == "local":
        return path
    return f"{scheme if has_scheme else kind.rpartition('+')[2].rpartition(':')[2]}://{path}"


def checkpoints_of(dataset: Any) -> str | None:
    """Returns where Ray Data writes the checkpoints that it deletes once the dataset has run."""
    config = dataset.context.checkpoint_config
    return config and place_in(config.filesystem, config.checkpoint_path, config.checkpoint_path)


def as_batch(block: Any) -> Any:
    """Returns the block as `map_batches` gets it by default: a dict of NumPy arrays."""
    return sys.modules["ray.data.block"].BlockAccessor.for_block(block).to_batch_format("numpy")


def write_nowhere(dataset: Any) -> None:
    """Runs the dataset as a write would, and keeps none of its blocks."""

    class Nowhere(sys.modules["ray.data"].Datasink):  # type: ignore[misc]
        def write(self, blocks: Iterator[Any], ctx: object) -> None:
            for _ in blocks:
                pass

    dataset.write_datasink(Nowhere())
