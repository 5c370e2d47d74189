"""The cases of the text suite."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from pytest_raytrain.text import digest
from pytest_raytrain.workloads.sizing import check_minimums, feeding_cores
from pytest_raytrain.workloads.training.loop_case import LoopCase

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster
    from pytest_raytrain.storage.store import S3Store
    from pytest_raytrain.train.trainers import MakeTrainer
    from pytest_raytrain.workloads.text.documents import Documents
    from pytest_raytrain.workloads.text.tokens import Packer

# A stream has these bytes for each core. They last a fast core half a minute, which is enough.
_STREAM_BYTES = 640 * 2**20
_BLOCK_BYTES = 2 * 2**20
_BLOCKS_AHEAD = 16


def count_tokens(batch: Mapping[str, Any]) -> int:
    """Returns the number of tokens in a batch. Pass this function as `count=`."""
    sequences, length = batch["tokens"].shape
    return int(sequences * length)


@dataclass(frozen=True, kw_only=True)
class _Text:
    source: Literal["parquet", "jsonl"] = "parquet"
    """The file format of generated documents."""
    files: int = 8
    documents: str = ""
    """A file, a folder or an s3:// prefix of your own."""
    text_column: str = "text"
    tokeniser: str = ""
    """A Hugging Face name or folder."""
    length: int = 512

    def unavailable(self) -> str | None:
        """Says why this case cannot run here. Returns None if it can."""
        if self._tokeniser and find_spec("transformers") is None:
            return f"{self._tokeniser} needs Transformers: pip install transformers"
        return None

    def token_digest(self, store: "S3Store") -> str:
        """Returns a digest of the sequences that the first documents give, for a check."""
        import pyarrow as pa

        packer, texts = self._packer(), pa.table({"text": self._documents(store).sample()})
        return digest(packer.pack(packer.tokenise(texts))["tokens"].tolist())

    def _check_text(self) -> None:
        check_minimums(self, files=1, length=2)
        if self.documents:
            # These have their own format, so cases that differ only in `source` are the same case.
            object.__setattr__(self, "source", "parquet")

    @property
    def _origin(self) -> str:
        return "own" if self.documents else self.source

    @property
    def _tokeniser(self) -> str:
        return self.tokeniser

    def _documents(self, store: "S3Store") -> "Documents":
        from pytest_raytrain.workloads.text import documents

        if self.documents:
            return documents.existing(store, self.documents, self.files, self.text_column)
        return documents.generated(store, self.source, self.files)

    def _packer(self) -> "Packer":
        from pytest_raytrain.workloads.text.tokens import Packer, for_workers

        return Packer(for_workers(self._tokeniser), self.length)


@dataclass(frozen=True, kw_only=True)
class TextCase(_Text):
    batch_size: int = 32

    def __post_init__(self) -> None:
        self._check_text()
        check_minimums(self, batch_size=1)

    def __str__(self) -> str:
        return f"{self._origin}-len{self.length}-bs{self.batch_size}"

    def prepare(self, store: "S3Store", cluster: "Cluster") -> Callable[[], Iterable[Any]]:
        """Writes the documents and plans their dataset. Returns the function to measure."""
        from pytest_raytrain.workloads.streaming import in_small_blocks, limit_read_ahead

        cores, documents = feeding_cores(cluster), self._documents(store)
        read = in_small_blocks(partial(documents.dataset, cores * _STREAM_BYTES), _BLOCK_BYTES)
        dataset = self._packer().sequences(read)
        limit_read_ahead(dataset, cores * _BLOCKS_AHEAD * _BLOCK_BYTES)
        return partial(
            dataset.iter_torch_batches, batch_size=self.batch_size, device=cluster.device
        )


@dataclass(frozen=True, kw_only=True)
class LanguageModelCase(_Text, LoopCase):
    loader: Literal["ray_data", "mock"] = "ray_data"
    model: str = ""
    """A Hugging Face name or folder. Its own tokeniser is the default."""
    width: int = 64
    layers: int = 2
    length: int = 128
    batch_size: int = 8
    round_steps: int = 50
    """The epochs are joined into one pass, and each is a round of so many steps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_text()

    def __str__(self) -> str:
        return self._id(self._origin)

    @property
    def _tokeniser(self) -> str:
        return self.tokeniser or self.model

    def prepare(self, store: "S3Store", make_trainer: "MakeTrainer") -> Callable[[], Any]:
        """Writes the documents, and returns the function for `throughput.fit`."""
        from pytest_raytrain.workloads.text.language_model import LanguageModel
        from pytest_raytrain.workloads.text.tokens import for_workers

        self.check_workers(make_trainer)
        task = LanguageModel(
            documents=self._documents(store),
            packer=self._packer(),
            sequences=self._rows_of_one_pass(self.round_steps),
            pretrained=for_workers(self.model),
            width=self.width,
            layers=self.layers,
        )
        return self._trainer_factory(
            task, store, make_trainer, round_steps=self.round_steps, block_bytes=_BLOCK_BYTES
        )
