"""Turning documents into token sequences of one length. Hugging Face's libraries are optional."""

import functools
import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray.data

from pytest_raytrain.errors import RaytrainError

# The built-in tokeniser hashes pieces of words, so it needs no file and takes any language.
_PIECE, _HASHED_IDS = re.compile(r"\w{1,6}|[^\w\s]"), 4096


class _Tokeniser(NamedTuple):
    encode: Callable[[list[str]], Iterable[list[int]]]
    size: int
    end: int
    """The id that follows each document."""


@dataclass(frozen=True)
class Packer:
    tokeniser: str
    """A Hugging Face name or folder. It is empty for the built-in one."""
    length: int

    @property
    def vocabulary_size(self) -> int:
        return _load(self.tokeniser).size

    def sequences(self, documents: Any) -> ray.data.Dataset:
        """Returns a dataset whose column `tokens` has `length` ids in each row."""
        options = {"batch_size": None, "batch_format": "pyarrow"}
        packed: ray.data.Dataset = documents.map_batches(self.tokenise, **options).map_batches(
            self.pack, **options
        )
        return packed

    def tokenise(self, documents: pa.Table) -> pa.Table:
        tokeniser = _load(self.tokeniser)
        texts = list(filter(None, documents.column(0).to_pylist()))
        ids = [[*tokens, tokeniser.end] for tokens in tokeniser.encode(texts)] if texts else []
        return pa.table({"tokens": pa.array(ids, pa.list_(pa.int32()))})

    def pack(self, documents: pa.Table) -> dict[str, np.ndarray]:
        """A block's documents are joined end to end, and what fills no sequence is dropped."""
        ids = documents["tokens"].combine_chunks().flatten().to_numpy()
        return {"tokens": ids[: len(ids) - len(ids) % self.length].reshape(-1, self.length)}


def from_hugging_face(kind: str, name: str) -> Any:
    """Loads a name or a folder with the `Auto` class of Transformers that `kind` names."""
    try:
        return getattr(import_module("transformers"), kind).from_pretrained(name)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise RaytrainError(f"Transformers cannot load {name} as an {kind}: {reason}") from None


def for_workers(name: str) -> str:
    """Makes a folder's path absolute, since the workers have another working directory."""
    folder = Path(name).expanduser()
    return str(folder.absolute()) if name and folder.is_dir() else name


@functools.cache
def _load(name: str) -> _Tokeniser:
    if not name:
        return _Tokeniser(functools.partial(map, _hashed), _HASHED_IDS + 1, _HASHED_IDS)
    loaded = from_hugging_face("AutoTokenizer", name)

    def encode(texts: list[str]) -> Iterable[list[int]]:
        # Given one text at a time, it starts no threads beside the other tasks.
        return (loaded.encode(text, add_special_tokens=False, verbose=False) for text in texts)

    ends = (loaded.eos_token_id, loaded.sep_token_id, 0)
    return _Tokeniser(encode, len(loaded), next(end for end in ends if end is not None))


def _hashed(text: str) -> list[int]:
    return [zlib.crc32(piece.encode()) % _HASHED_IDS for piece in _PIECE.findall(text)]
