"""Hearing of each change to a local file just before it is made.

An audit hook would be simpler, but it cannot be removed, and would slow every later test.
"""

import contextlib
import functools
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, Protocol

from pytest_raytrain.ray_compat.feature import Feature
from pytest_raytrain.ray_compat.replacing import Replacements

DATASETS = Feature(
    "undoing a script's Ray Data writes",
    write="ray.data:Dataset.write_datasink",
    ids="ray.data._internal.planner.plan_write_op:uuid",
)
# These write from native code. Each has the place and the name of the argument that is the path.
_NATIVE_WRITERS = {
    "torch:save": (1, "f"),
    "pandas:DataFrame.to_parquet": (1, "path"),
    "pandas:DataFrame.to_feather": (1, "path"),
    "pandas:DataFrame.to_hdf": (1, "path_or_buf"),
    "polars:DataFrame.write_parquet": (1, "file"),
    "polars:DataFrame.write_csv": (1, "file"),
    "pyarrow.dataset:write_dataset": (1, "base_dir"),
    "pyarrow.parquet:ParquetWriter.__init__": (1, "where"),
    "pyarrow.feather:write_feather": (1, "dest"),
    "pyarrow.csv:write_csv": (1, "output_file"),
    "safetensors.torch:save_file": (1, "filename"),
    "safetensors.numpy:save_file": (1, "filename"),
    "xgboost:Booster.save_model": (1, "fname"),
    "lightgbm:Booster.save_model": (1, "filename"),
    "cv2:imwrite": (0, "filename"),
}


class Listener(Protocol):
    """Each path is absolute, and has no link among its folders."""

    def writes(self, path: str) -> None: ...

    def removes(self, path: str) -> None: ...

    def has_made(self, path: str) -> None:
        """Of a file or a folder that native code has made."""

    def renames(self, source: str, target: str) -> None: ...

    def makes_folder(self, path: str) -> None: ...

    def removes_folder(self, path: str) -> None: ...

    def adds_files(self, folder: str, token: str) -> None:
        """Other processes are to write files below the folder, with the token in their names."""


_listeners: list[Listener] = []


@contextlib.contextmanager
def hearing_file_changes(listener: Listener) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        _listeners.append(listener)
        stack.callback(_listeners.pop)
        stack.enter_context(_replacements().in_force())
        if "ray.data" in sys.modules:
            stack.enter_context(DATASETS.around("write", functools.partial(_write, listener)))
        yield


@functools.cache
def _replacements() -> Replacements:
    hearers: dict[str, Callable[..., None]] = {
        "builtins:open": _opens,
        "os:open": _opens_descriptor,
        "os:truncate": lambda listener, path, length: _hear_write(listener, path),
        "os:remove": functools.partial(_changes_entry, "removes"),
        "os:unlink": functools.partial(_changes_entry, "removes"),
        "os:mkdir": functools.partial(_changes_entry, "makes_folder"),
        "os:rmdir": functools.partial(_changes_entry, "removes_folder"),
        "os:link": _links,
        "os:symlink": _makes_symlink,
        "os:rename": _renames,
        "os:replace": _renames,
    }
    arounds = {name: functools.partial(_heard, hear) for name, hear in hearers.items()}
    native = {name: functools.partial(_native, *path) for name, path in _NATIVE_WRITERS.items()}
    return Replacements(arounds | native)


def _heard(hear: Callable[..., None], plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    for listener in _listeners[-1:]:
        hear(listener, *args, **kwargs)
    return plain(*args, **kwargs)


def _opens(listener: Listener, file: Any, mode: Any = "r", *_: Any, **__: Any) -> None:
    if not set(str(mode)).isdisjoint("wax+"):
        _hear_write(listener, file)


def _opens_descriptor(listener: Listener, path: Any, flags: int, *_: Any, **more: Any) -> None:
    if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        _hear_write(listener, _entry(path, more.get("dir_fd")))


def _changes_entry(event: str, listener: Listener, path: Any, *_: Any, **more: Any) -> None:
    getattr(listener, event)(_entry(path, more.get("dir_fd")))


def _makes_symlink(listener: Listener, src: Any, dst: Any, *_: Any, **more: Any) -> None:
    if not os.path.lexists(path := _entry(dst, more.get("dir_fd"))):
        listener.writes(path)


def _links(listener: Listener, src: Any, dst: Any, **more: Any) -> None:
    """The file can be changed through its new name."""
    _hear_write(listener, _entry(src, more.get("src_dir_fd")))
    _makes_symlink(listener, src, dst, dir_fd=more.get("dst_dir_fd"))


def _renames(listener: Listener, src: Any, dst: Any, **more: Any) -> None:
    listener.renames(_entry(src, more.get("src_dir_fd")), _entry(dst, more.get("dst_dir_fd")))


def _native(place: int, keyword: str, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A writer of partitions makes a folder of the path, and may write over what is in one."""
    given = args[place] if len(args) > place else kwargs.get(keyword)
    if not (_listeners and (path := _path(given))):
        return plain(*args, **kwargs)
    listener, before = _listeners[-1], _tree(path)
    for file in [path, *before]:
        listener.writes(os.path.realpath(file))
    try:
        return plain(*args, **kwargs)
    finally:
        for made in sorted(_tree(path) - before):
            listener.has_made(made)


def _tree(path: str) -> set[str]:
    return {
        name
        for parent, _, files in os.walk(path)
        for name in (parent, *(f"{parent}/{file}" for file in files))
    }


def _write(listener: Listener, plain: Any, dataset: Any, datasink: Any, **options: Any) -> Any:
    """Ray Data's tasks write the files, and put the id of the write into each name."""
    filesystem: Any = getattr(datasink, "filesystem", None)
    if not (hasattr(filesystem, "unwrap") and filesystem.unwrap().type_name == "local"):
        return plain(dataset, datasink, **options)
    folder, write_id = os.path.realpath(datasink.path), uuid.uuid4()
    if getattr(datasink.mode, "value", None) == "overwrite":
        for parent, _, names in os.walk(folder):
            for name in names:
                listener.removes(f"{parent}/{name}")
    listener.adds_files(folder, write_id.hex)
    with DATASETS.patch("ids", lambda _: SimpleNamespace(uuid4=lambda: write_id)):
        return plain(dataset, datasink, **options)


def _hear_write(listener: Listener, file: object) -> None:
    if path := _path(file):
        listener.writes(path)


def _path(file: Any) -> str | None:
    """A path such as /dev/stdout may lead to a file that is not the script's."""
    if not isinstance(file, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(file)
    return None if path.startswith(("/dev/", "/proc/")) else os.path.realpath(path)


def _entry(path: Any, folder_descriptor: int | None) -> str:
    """The path itself may be a link, which is not followed."""
    start = "." if folder_descriptor is None else f"/proc/self/fd/{folder_descriptor}"
    folder, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip("/"))  # noqa: PTH118
    return os.path.normpath(f"{os.path.realpath(folder).rstrip('/')}/{name}")
