"""Images in the store, twice over: as objects in class folders, and as Parquet.

The user's images are copied too. That gives the three loaders the same rows under names that all of
them can read, and finds a damaged image before any round.
"""

import hashlib
import io
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, UnidentifiedImageError

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.layout import SPLITS
from pytest_raytrain.storage.places import UnreadableError
from pytest_raytrain.storage.source_images import Source, SourceImage, Unreadable
from pytest_raytrain.storage.store import S3Store, explained, list_objects, read_object

ROWS_PER_FILE = 128
_THREADS = 8

ReadImage = tuple[SourceImage, bytes]


@dataclass(frozen=True, kw_only=True)
class ImageCorpus:
    """Paths are for `store.filesystem`. Both forms hold the same images in the same order."""

    store: S3Store
    classes: dict[str, int]
    """Each class's integer id, by the name that the Parquet `label` column holds."""
    sizes: dict[str, int]
    """The images in each split that the data has."""
    _listings: dict[str, list[str]] = field(default_factory=dict, repr=False, compare=False)
    _unlabelled: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The splits that have a negative label, as a hidden test set does."""

    def resolve(self, split: str) -> str:
        """The split itself, or the first that the data has where it lacks this one."""
        if split not in SPLITS:
            raise RaytrainError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")
        return split if split in self.sizes else next(one for one in SPLITS if one in self.sizes)

    def jpeg_root(self, split: str = "train") -> str:
        """The folder of class folders. Each is named by its class's id."""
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


def is_labelled(corpus: ImageCorpus, split: str) -> bool:
    return corpus.resolve(split) not in corpus._unlabelled


def parquet_of(corpus: ImageCorpus, split: str, rows: int) -> list[str]:
    """Files that hold exactly these first rows of a split, going round it as often as it takes."""
    files, store = corpus.parquet_files(split), corpus.store
    laps, rest = divmod(rows, corpus.sizes[corpus.resolve(split)])
    whole, tail = divmod(rest, ROWS_PER_FILE)
    paths = files * laps + files[:whole]
    if tail:
        # A limit would keep whichever rows came first. A union with a second, limited read made
        # Ray start a new worker for every pass.
        data = pa.BufferReader(read_object(store, *files[whole].split("/", 1)))
        head = pq.ParquetFile(data).read().slice(0, tail).to_pydict()
        name = f"images/parquet-heads/{corpus.resolve(split)}/{whole:06}-{tail}.parquet"
        _put(store, name, _parquet(head["image"], head["label"]))
        paths.append(store.path(name))
    return paths


def stage(source: Source, store: S3Store, count: int) -> tuple[ImageCorpus, str]:
    """Up to `count` readable images of each split as a corpus, and a fingerprint of its content."""
    fingerprint = hashlib.sha256()
    sizes: dict[str, int] = {}
    unlabelled, unreadable = set(), Unreadable()
    store.client  # noqa: B018 - made here, because making one is not safe from several threads
    with ThreadPoolExecutor(_THREADS) as threads:
        for split, images in sorted(source.splits.items()):
            readable = _readable(images, count, threads, unreadable)
            for number, read in enumerate(_chunks(readable)):
                chunk, data = [image for image, _ in read], [content for _, content in read]
                first = number * ROWS_PER_FILE
                keys = [
                    f"images/jpeg/{split}/{source.classes[image.label]}/{index:08}.JPEG"
                    for index, image in enumerate(chunk, first)
                ]
                list(threads.map(partial(_put, store), keys, data))
                labels = [image.label for image in chunk]
                _put(store, f"images/parquet/{split}/{number:06}.parquet", _parquet(data, labels))
                for label, content in zip(labels, data, strict=True):
                    fingerprint.update(f"{split}/{label}/{len(content)}".encode() + content)
                if any(source.classes[label] < 0 for label in labels):
                    unlabelled.add(split)
                sizes[split] = first + len(chunk)
    unreadable.check(sum(sizes.values()))
    source.unreadable.reasons.extend(unreadable.reasons)
    corpus = ImageCorpus(
        store=store,
        classes=source.classes,
        sizes=sizes,
        _unlabelled=frozenset(unlabelled),
    )
    return corpus, fingerprint.hexdigest()[:10]


def _readable(
    images: Iterator[SourceImage], count: int, threads: ThreadPoolExecutor, unreadable: Unreadable
) -> Iterator[ReadImage]:
    """The next image takes the place of each that is damaged."""
    left = count
    while chunk := list(itertools.islice(images, min(left, ROWS_PER_FILE))):
        for image, (data, damage) in zip(chunk, threads.map(_read, chunk), strict=True):
            if damage:
                unreadable.reasons.append(damage)
            else:
                left -= 1
                yield image, data
        if len(unreadable.reasons) > count + ROWS_PER_FILE:
            return  # That is too many already, and the data may be large.


def _chunks(images: Iterator[ReadImage]) -> Iterator[list[ReadImage]]:
    while chunk := list(itertools.islice(images, ROWS_PER_FILE)):
        yield chunk


def _read(image: SourceImage) -> tuple[bytes, str | None]:
    """Its bytes, and what is wrong with them."""
    try:
        data = image.read()
    except UnreadableError as error:
        return b"", str(error)
    name = f"The image {image.origin}"
    if not data:
        return data, f"{name} is empty."
    try:
        with Image.open(io.BytesIO(data)) as opened:
            opened.draft(None, (1, 1))  # Reads all of a JPEG's data, at a fraction of the cost.
            opened.load()
    except UnidentifiedImageError:
        return data, f"{name} is truncated, or not an image."
    except Exception as error:  # Pillow's decoders raise many kinds.
        return data, f"{name} cannot be decoded: {error}."
    return data, None


def _put(store: S3Store, name: str, data: bytes) -> None:
    with explained(store, f"write s3://{store.path(name)}"):
        store.client.put_object(Bucket=store.bucket, Key=store.key(name), Body=data)


def _parquet(images: list[bytes], labels: list[str]) -> bytes:
    file = io.BytesIO()
    # Without a dictionary, so that a repeated image costs what any other does.
    pq.write_table(pa.table({"image": images, "label": labels}), file, use_dictionary=False)
    return file.getvalue()
