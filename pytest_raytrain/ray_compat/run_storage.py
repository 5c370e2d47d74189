"""Tells of the storage of a run of Ray Train or Ray Tune, before it is first written."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.ray_compat.datasets.writes import place_in
from pytest_raytrain.ray_compat.feature import Feature

_OF_TRAIN, _OF_TUNE = "ray.train.v2._internal.execution.storage", "ray.train._internal.storage"
_FIRST_WRITE = "StorageContext._create_validation_file"
TRAIN_STORAGE = Feature("keeping a fit from its real storage", write=f"{_OF_TRAIN}:{_FIRST_WRITE}")
TUNE_STORAGE = Feature("keeping Ray Tune from its real storage", write=f"{_OF_TUNE}:{_FIRST_WRITE}")


@contextlib.contextmanager
def before_run_storage(call: Callable[[str], object]) -> Iterator[None]:
    """Passes the path or the URL of each run to `call`, which may refuse it by raising."""

    def write(plain: Any, storage: Any) -> Any:
        call(place_in(storage.storage_filesystem, storage.experiment_fs_path))
        return plain(storage)

    with (
        once_imported(_OF_TRAIN, partial(TRAIN_STORAGE.instead_of, "write", write)),
        once_imported(_OF_TUNE, partial(TUNE_STORAGE.instead_of, "write", write)),
    ):
        yield
