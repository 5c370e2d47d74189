"""Gives each fit its own place for checkpoints, since Ray resumes from what it finds there."""

import copy
import dataclasses
import uuid
from typing import TYPE_CHECKING, Any, TypeAlias

from pytest_raytrain.errors import RaytrainError

if TYPE_CHECKING:
    from pytest_raytrain.storage.store import S3Store

Place: TypeAlias = "S3Store | str"
"""A place is a store, or a folder that every node has."""


def storage_in(place: Place) -> dict[str, Any]:
    """Returns the fields of a RunConfig that stores under a new name in this place."""
    unique = uuid.uuid4().hex[:12]
    if isinstance(place, str):
        return {"storage_path": f"{place}/{unique}", "storage_filesystem": None}
    # A script whose checkpoints go to a folder is not to wait for the import of boto3.
    from pytest_raytrain.storage.filesystems import PrefixFileSystem, through_python

    filesystem = place.filesystem
    if isinstance(filesystem, PrefixFileSystem):
        filesystem = through_python(filesystem)
    return {"storage_path": place.path(f"checkpoints/{unique}"), "storage_filesystem": filesystem}


def moved_to(place: Place, trainer: Any) -> Any:
    """Returns a copy of the trainer that neither reads nor writes the storage that it was given."""
    if not hasattr(trainer, "train_run_context"):
        raise RaytrainError("With this release of Ray, a trainer's storage cannot be replaced.")
    twin = copy.copy(trainer)
    twin.run_config = dataclasses.replace(trainer.run_config, **storage_in(place))
    # This copy of the config is the one that Ray's controller and workers go by.
    twin.train_run_context = dataclasses.replace(
        trainer.train_run_context, run_config=twin.run_config
    )
    return twin
