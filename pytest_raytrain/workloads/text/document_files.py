"""Reads the documents of one file, in the forms in which corpora are published."""

import io
import itertools
import json
import lzma
import re
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from pytest_raytrain.errors import RaytrainError

_DECOMPRESSORS = {
    ".gz": partial(pa.CompressedInputStream, compression="gzip"),
    ".bz2": partial(pa.CompressedInputStream, compression="bz2"),
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".zstd": partial(pa.CompressedInputStream, compression="zstd"),
    ".xz": lzma.open,
}
_JSON_NAME = re.compile(rf"\.(jsonl?|ndjson)({'|'.join(map(re.escape, _DECOMPRESSORS))})?$")
_BUFFER_BYTES = 2**20
_PARQUET_ROWS = 1024


def is_parquet(path: str) -> bool:
    return ".parquet" in PurePosixPath(path).name.lower()


def is_json(path: str) -> bool:
    return bool(_JSON_NAME.search(path.lower()))


def texts_in(filesystem: fs.FileSystem, path: str, column: str) -> Generator[str | None]:
    """Yields each record's text, or None for a record that has no text in that column."""
    read, form = (_parquet_values, "Parquet") if is_parquet(path) else (_json_values, "JSON")
    try:
        for value in read(filesystem, path, column):
            # Text that was cut within an emoji holds half a surrogate pair, which Arrow refuses.
            yield value.encode(errors="replace").decode() if isinstance(value, str) else None
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise RaytrainError(f"{path} cannot be read as {form}: {error}") from None


def _parquet_values(filesystem: fs.FileSystem, path: str, column: str) -> Iterator[object]:
    with pq.ParquetFile(path, filesystem=filesystem) as file:
        if column in file.schema_arrow.names:
            for batch in file.iter_batches(_PARQUET_ROWS, columns=[column]):
                yield from batch[column].to_pylist()


def _json_values(filesystem: fs.FileSystem, path: str, column: str) -> Iterator[object]:
    """Python's parser takes the NaN that Python writes, and tells the line of a damaged record."""
    with filesystem.open_input_stream(path, compression=None) as stored:
        decompress: Any = _DECOMPRESSORS.get(PurePosixPath(path).suffix.lower())
        lines = io.BufferedReader(decompress(stored) if decompress else stored, _BUFFER_BYTES)
        for value in _json_texts(path, lines):
            for record in value if isinstance(value, list) else [value]:
                yield record.get(column) if isinstance(record, dict) else None


def _json_texts(path: str, lines: Iterable[bytes]) -> Iterator[object]:
    """Yields the value of each line, or the file's one value if its first line is no whole one."""
    numbered = enumerate(lines, 1)
    filled = ((number, line) for number, line in numbered if line.strip())
    for number, line in itertools.islice(filled, 1):
        try:
            yield _parsed(path, number, line)
        except RaytrainError:
            yield _parsed(path, number, line + b"".join(rest for _, rest in numbered))
    for number, line in filled:
        yield _parsed(path, number, line)


def _parsed(path: str, first_line: int, data: bytes) -> object:
    try:
        return json.loads(data.decode("utf-8-sig").rstrip())
    except UnicodeDecodeError as error:
        line, reason = first_line + data.count(b"\n", 0, error.start), "it is not UTF-8"
    except json.JSONDecodeError as error:
        line, reason = first_line + error.lineno - 1, f"{error.msg} (column {error.colno})"
    raise RaytrainError(f"Line {line} of {path} cannot be read as JSON: {reason}.")
