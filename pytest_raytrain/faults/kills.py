"""The faults that kill. Each runs in the process that is to die, so it can hit no other."""

import os
import posixpath
import signal
from typing import Any

import ray.train
from pyarrow import fs

from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.train.channel import Channel


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def tear_checkpoint(checkpoint: Any, name: str) -> None:
    """Replaces Ray Train's upload. It writes half of the bytes, and dies with the file open."""
    storage = ray.train.get_context().get_storage()
    source, target = checkpoint.filesystem, storage.storage_filesystem
    folder = storage.build_checkpoint_path_from_name(name)
    listing = source.get_file_info(fs.FileSelector(checkpoint.path, recursive=True))
    files = sorted((info.path, info.size) for info in listing if info.is_file)
    bytes_left = sum(size for _, size in files) // 2
    for path, size in files:
        with source.open_input_file(path) as file:
            data = file.read(min(size, bytes_left))
        bytes_left -= len(data)
        place = posixpath.join(folder, posixpath.relpath(path, checkpoint.path))
        target.create_dir(posixpath.dirname(place))
        with target.open_output_stream(place, compression=None) as stream:
            stream.write(data)
            stream.flush()
            if len(data) < size:
                die()
    die()


def with_killable_tasks(dataset: Any, channel: Channel[Timeline]) -> Any:
    """Adds a last step to the dataset, which Ray fuses into the task before it where it can."""
    if callable(dataset):
        return lambda: with_killable_tasks(dataset(), channel)

    def may_die(block: Any) -> Any:
        if channel.ask(Timeline.fire_armed, ["kill_data_task"]):
            die()
        return block

    return dataset.map_batches(may_die, batch_size=None, batch_format=None, zero_copy_batch=True)
