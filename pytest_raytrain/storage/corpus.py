"""The images in the store, which are there twice: as objects in class folders, and as Parquet."""

import io
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.store import S3Store, list_objects, read_object, write_object

SPLITS = ("train", "val", "test")
ROWS_PER_FILE = 128


@dataclass(frozen=True, kw_only=True)
class ImageCorpus:
    """Paths are for `store.filesystem`. Both forms hold the same images in the same order."""

    store: S3Store
    classes: dict[str, int]
    """Each class's integer id, by the name that the Parquet `label` column holds."""
    sizes: dict[str, int]
    """The number of images in each split that the data has."""
    _listings: dict[str, list[str]] = field(default_factory=dict, repr=False, compare=False)
    _unlabelled: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The splits that have a negative label, as a hidden test set does."""

    def resolve(self, split: str) -> str:
        """Returns the split itself if the data has it, or else the first split that it has."""
        if split not in SPLITS:
            raise RaytrainError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")
        return next(name for name in (split, *SPLITS) if name in self.sizes)

    def jpeg_root(self, split: str = "train") -> str:
        """Returns the folder that holds the class folders. Each is named by its class's id."""
        return self.store.path(f"images/jpeg/{self.resolve(split)}")

    def parquet_root(self, split: str = "train") -> str:
        return self.store.path(f"images/parquet/{self.resolve(split)}")

    def jpeg_files(self, split: str = "train") -> list[str]:
        return self._list(self.jpeg_root(split))

    def parquet_files(self, split: str = "train") -> list[str]:
        return self._list(self.parquet_root(split))

    def _list(self, root: str) -> list[str]:
        if root not in self._listings:
            bucket, prefix = root.split("/", 1)
            paths = [f"{bucket}/{key}" for key in list_objects(self.store, bucket, prefix)]
            self._listings[root] = sorted(paths, key=lambda path: path.rsplit("/", 1)[1])
        return list(self._listings[root])


def split_size(corpus: ImageCorpus, split: str) -> int:
    return corpus.sizes[corpus.resolve(split)]


def is_labelled(corpus: ImageCorpus, split: str) -> bool:
    return corpus.resolve(split) not in corpus._unlabelled


def parquet_of(corpus: ImageCorpus, split: str, rows: int) -> list[str]:
    """Returns files that hold exactly the first `rows` of a split, which repeats if it is short."""
    files, store = corpus.parquet_files(split), corpus.store
    repeats, rest = divmod(rows, split_size(corpus, split))
    whole_files, last_rows = divmod(rest, ROWS_PER_FILE)
    paths = files * repeats + files[:whole_files]
    if last_rows:
        # They get a file of their own. A limit would keep whichever rows came first, and a union
        # with a second, limited read makes Ray start a new worker for every pass.
        data = pa.BufferReader(read_object(store, *files[whole_files].split("/", 1)))
        head = pq.ParquetFile(data).read().slice(0, last_rows).to_pydict()
        name = f"images/parquet-heads/{corpus.resolve(split)}/{whole_files:06}-{last_rows}.parquet"
        write_parquet(store, name, images=head["image"], labels=head["label"])
        paths.append(store.path(name))
    return paths


def write_parquet(store: S3Store, name: str, *, images: list[bytes], labels: list[str]) -> None:
    file = io.BytesIO()
    # A dictionary would make a repeated image cost less than any other.
    pq.write_table(pa.table({"image": images, "label": labels}), file, use_dictionary=False)
    write_object(store, store.key(name), file.getvalue())
