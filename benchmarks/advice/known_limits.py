"""Pipelines whose limit is known by construction."""

import io
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import numpy as np
from PIL import Image

READ, STORE, MAP, MODEL = "ReadBlocks", "ReadFiles", "MapBatches(transform)", "MapBatches(Model)"

Work = Callable[[], object]
"""What a stage does for each batch."""


@cache
def _jpeg() -> bytes:
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), dtype=np.uint8)
    Image.fromarray(noise).save(encoded := io.BytesIO(), "JPEG")
    return encoded.getvalue()


def decode(images: int) -> None:
    for _ in range(images):
        Image.open(io.BytesIO(_jpeg())).resize((224, 224))


def compress(kilobytes: int) -> None:
    zlib.compress(np.random.default_rng(0).integers(0, 16, kilobytes * 1000, np.uint8).tobytes())


def parse(lines: int) -> None:
    line = ",".join(map(str, range(500)))
    for _ in range(lines):
        sorted(float(field) % 7 for field in line.split(","))


def sort(arrays: int) -> Work:
    def work() -> None:
        for seed in range(arrays):
            np.random.default_rng(seed).random(60_000).sort()

    return work


def wait(seconds: float) -> Work:
    return partial(time.sleep, seconds)


@dataclass(frozen=True, kw_only=True)
class Case:
    limit: str
    way: Literal["stream", "job", "fit"] = "stream"
    read: Work = int
    transform: Work = int
    model: Work | None = None
    """It runs in a pool of actors."""
    collate: Work = int
    step: Work = int
    actors: int = 1
    halved: tuple[str, ...] = ()
    """The stages whose tasks reserve half a CPU in place of one."""
    fused: bool = True
    """Whether Ray may run the read and the map in one task."""
    prefetch: int = 1
    store_bytes_per_s: float | None = None
    """With this, the blocks come from S3, through a link of that speed."""
    blocks: int = 500


CASES = {
    "a read that waits": Case(limit=READ, read=wait(0.19), transform=sort(20), step=wait(0.05)),
    "a read that computes": Case(limit=READ, read=partial(parse, 3500), step=wait(0.07)),
    "a map that waits": Case(limit=MAP, transform=wait(0.17), step=wait(0.055), fused=False),
    "a map that computes": Case(limit=MAP, read=wait(0.02), transform=sort(300), step=wait(0.06)),
    "too few actors that wait": Case(limit=MODEL, model=wait(0.3), actors=2, step=wait(0.09)),
    "too few actors that compute": Case(
        limit=MODEL, model=partial(compress, 3500), step=wait(0.06)
    ),
    "a collate that computes": Case(
        limit="collate", collate=sort(200), step=wait(0.055), blocks=5000
    ),
    "a small prefetch": Case(
        limit="collate", collate=wait(0.26), prefetch=2, step=wait(0.07), blocks=5000
    ),
    "a step that waits": Case(limit="step", transform=partial(decode, 80), step=wait(0.17)),
    "a step that computes": Case(limit="step", read=wait(0.1), step=sort(260)),
    "a throttled store": Case(limit=STORE, store_bytes_per_s=2.5e6, step=wait(0.075)),
    "a job's slow map": Case(
        limit=MAP, way="job", read=wait(0.08), transform=wait(0.14), blocks=30
    ),
    "a fit's slow map": Case(limit=MAP, way="fit", transform=wait(0.3), step=wait(0.1)),
}
