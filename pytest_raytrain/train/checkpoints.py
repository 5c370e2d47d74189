"""A place of its own for each fit's checkpoints, since Ray resumes from what it finds there."""

import copy
import dataclasses
import uuid
from typing import TYPE_CHECKING, Any, TypeAlias

from pytest_raytrain.errors import RaytrainError

if TYPE_CHECKING:
    from pytest_raytrain.storage.store import S3Store

Place: TypeAlias = "S3Store | str"
"""A store, or a folder that every node has."""


def storage_in(place: Place) -> dict[str, Any]:
    """The fields of a RunConfig."""
    unique = uuid.uuid4().hex[:12]
    if not isinstance(place, str):
        # A script whose checkpoints go to a folder is not to wait for the import of boto3.
        from pytest_raytrain.storage.filesystems import PrefixFileSystem, through_python

        path = place.path(f"checkpoints/{unique}")
        filesystem = place.filesystem
        if isinstance(filesystem, PrefixFileSystem):
            filesystem = through_python(filesystem)
        return {"storage_path": path, "storage_filesystem": filesystem}
    return {"storage_path": f"{place}/{unique}", "storage_filesystem": None}


def moved_to(place: Place, trainer: Any) -> Any:
    """A copy of the trainer, which neither reads nor writes the storage that it was given."""
    if not hasattr(trainer, "train_run_context"):
        raise RaytrainError("With this release of Ray, a trainer's storage cannot be replaced.")
    twin = copy.copy(trainer)
    twin.run_config = dataclasses.replace(trainer.run_config, **storage_in(place))
    # This copy of the config is the one that Ray's controller and workers go by.
    twin.train_run_context = dataclasses.replace(
        trainer.train_run_context, run_config=twin.run_config
    )
    return twin
