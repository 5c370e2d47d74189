"""Filesystems for a store of the user's, whose credentials may reach only one prefix.

pyarrow makes a folder by asking whether the bucket exists, and then writes a marker for every
folder above it. The first is refused, and the second would lie outside our prefix.
"""

import os
from collections.abc import Callable
from typing import Any

from pyarrow import fs

from pytest_raytrain.process.environment import environment

_CHECKSUMS = "AWS_REQUEST_CHECKSUM_CALCULATION"


class PrefixFileSystem(fs.S3FileSystem):  # type: ignore[misc]
    def __init__(self, put_marker: Callable[[str], object], options: dict[str, Any]) -> None:
        # By default pyarrow sends a checksum after each body, which only some other stores take.
        wanted = "when_required" if "endpoint_override" in options else None
        with environment({_CHECKSUMS: os.environ.get(_CHECKSUMS, wanted)}):
            super().__init__(**options)
        self._put_marker, self._options = put_marker, options

    def create_dir(self, path: str, *, recursive: bool = True) -> None:
        self._put_marker(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._put_marker, self._options)


def through_python(filesystem: fs.FileSystem) -> fs.FileSystem:
    """Wraps a filesystem so that pyarrow's `copy_files` calls its Python methods too."""
    return fs.PyFileSystem(_Forwarding(filesystem))


class _Forwarding(fs.FileSystemHandler):  # type: ignore[misc]
    def __init__(self, inner: fs.FileSystem) -> None:
        self._inner = inner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Forwarding) and self._inner == other._inner

    def get_type_name(self) -> Any:
        return self._inner.type_name

    def normalize_path(self, path: str) -> Any:
        return self._inner.normalize_path(path)

    def get_file_info(self, paths: Any) -> Any:
        return self._inner.get_file_info(paths)

    get_file_info_selector = get_file_info

    def create_dir(self, path: str, recursive: bool) -> None:
        self._inner.create_dir(path, recursive=recursive)

    def delete_dir(self, path: str) -> None:
        self._inner.delete_dir(path)

    def delete_dir_contents(self, path: str, missing_dir_ok: bool = False) -> None:
        self._inner.delete_dir_contents(path, missing_dir_ok=missing_dir_ok)

    def delete_root_dir_contents(self) -> None:
        raise PermissionError("The store is not ours to empty.")

    def delete_file(self, path: str) -> None:
        self._inner.delete_file(path)

    def move(self, src: str, dest: str) -> None:
        self._inner.move(src, dest)

    def copy_file(self, src: str, dest: str) -> None:
        self._inner.copy_file(src, dest)

    # pyarrow's streams would otherwise compress a file whose name ends in .gz.
    def open_input_stream(self, path: str) -> Any:
        return self._inner.open_input_stream(path, compression=None)

    def open_input_file(self, path: str) -> Any:
        return self._inner.open_input_file(path)

    def open_output_stream(self, path: str, metadata: Any) -> Any:
        return self._inner.open_output_stream(path, compression=None, metadata=metadata)

    def open_append_stream(self, path: str, metadata: Any) -> Any:
        return self._inner.open_append_stream(path, compression=None, metadata=metadata)
