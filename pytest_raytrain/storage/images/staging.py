"""Copying a sample of a data set's images into the store.

The copy gives every loader the same rows, under names that all of them can read. Making it also
finds a damaged image before any round.
"""

import hashlib
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from PIL import Image, UnidentifiedImageError

from pytest_raytrain.storage.corpus import ROWS_PER_FILE, ImageCorpus, write_parquet
from pytest_raytrain.storage.images.source import Source, SourceImage, check_unreadable
from pytest_raytrain.storage.places import UnreadableError
from pytest_raytrain.storage.store import S3Store, write_object

_THREADS = 8


def stage(source: Source, store: S3Store, count: int) -> tuple[ImageCorpus, str]:
    """Copies up to `count` readable images of each split. Returns them and their fingerprint."""
    fingerprint = hashlib.sha256()
    sizes: dict[str, int] = {}
    unlabelled: set[str] = set()
    unreadable: list[str] = []

    def write(name: str, data: bytes) -> None:
        write_object(store, store.key(name), data)

    store.client  # noqa: B018 - It is made here, as making it from several threads is not safe.
    with ThreadPoolExecutor(_THREADS) as threads:
        for split, images in sorted(source.splits.items()):
            readable = _readable(images, count, threads, unreadable)
            while rows := list(islice(readable, ROWS_PER_FILE)):
                first = sizes.get(split, 0)
                sizes[split] = first + len(rows)
                labels, contents = [label for label, _ in rows], [data for _, data in rows]
                names = [
                    f"images/jpeg/{split}/{source.classes[label]}/{index:08}.JPEG"
                    for index, label in enumerate(labels, first)
                ]
                list(threads.map(write, names, contents))
                table_name = f"images/parquet/{split}/{first // ROWS_PER_FILE:06}.parquet"
                write_parquet(store, table_name, images=contents, labels=labels)
                for label, data in rows:
                    fingerprint.update(f"{split}/{label}/{len(data)}".encode() + data)
                    if source.classes[label] < 0:
                        unlabelled.add(split)
    check_unreadable(unreadable, readable=sum(sizes.values()))
    source.unreadable.extend(unreadable)
    corpus = ImageCorpus(
        store=store, classes=source.classes, sizes=sizes, _unlabelled=frozenset(unlabelled)
    )
    return corpus, fingerprint.hexdigest()[:10]


def _readable(
    images: Iterator[SourceImage], count: int, threads: ThreadPoolExecutor, unreadable: list[str]
) -> Iterator[tuple[str, bytes]]:
    """Yields the label and the bytes of up to `count` images. It notes and skips damaged ones."""
    left = count
    while chunk := list(islice(images, min(left, ROWS_PER_FILE))):
        for reading in [threads.submit(_read_checked, image) for image in chunk]:
            try:
                yield reading.result()
                left -= 1
            except UnreadableError as error:
                unreadable.append(str(error))
        if len(unreadable) > count + ROWS_PER_FILE:
            return  # That is too many already, and the data may be large.


def _read_checked(image: SourceImage) -> tuple[str, bytes]:
    if not (data := image.read()):
        raise UnreadableError(f"The image {image.origin} is empty.")
    try:
        with Image.open(io.BytesIO(data)) as opened:
            # A draft reads all of a JPEG's data, at a fraction of the cost.
            opened.draft(None, (1, 1))
            opened.load()
    except UnidentifiedImageError:
        raise UnreadableError(f"The image {image.origin} is truncated, or not an image.") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise UnreadableError(f"The image {image.origin} cannot be decoded: {error}.") from None
    return image.label, data
