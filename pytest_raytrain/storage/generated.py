"""Seeded images that cost what ImageNet's cost to fetch and to decode."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock
from PIL import Image

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.machine import cpu_limit

# The cache is named by this. Changing the images also changes what stored baselines measured.
_VERSION = 1
_CLASSES = 10
_SIZES = [(500, 375)] * 5 + [(500, 333), (500, 400), (375, 500)]
_QUALITY = 92


def generate_image(split: str, index: int) -> bytes:
    """Returns a JPEG with detail at every scale, as a photograph has. Plain noise is too large."""
    random = np.random.default_rng([_VERSION, *split.encode(), index])
    width, height = _SIZES[random.integers(len(_SIZES))]
    # Each class has a tint, so that a model can learn them.
    tint = np.random.default_rng(index % _CLASSES).uniform(80, 176, 3)
    pixels = np.zeros((height, width, 3), np.float32) + tint.astype(np.float32)
    for scale, strength in ((64, 110), (16, 60), (4, 45)):
        coarse = random.integers(0, 256, (height // scale + 2, width // scale + 2, 3), np.uint8)
        layer = Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)
        pixels += (np.asarray(layer, np.float32) - 128) * np.float32(strength / 256)
    grain = random.standard_normal((height, width, 1), np.float32)
    pixels += grain * np.float32(random.uniform(6, 20))
    encoded = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded, "JPEG", quality=_QUALITY)
    return encoded.getvalue()


def generated_images(count: int) -> Path:
    """Returns a cached folder with `count` images in `train`, and a quarter in each other split."""
    cache = platformdirs.user_cache_path("pytest-raytrain")
    folder = cache / f"images-v{_VERSION}-{count}"
    sizes = {"train": count, "val": max(1, count // 4), "test": max(1, count // 4)}
    images = [(split, index) for split, size in sizes.items() for index in range(size)]
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            # A cache cleaner may have taken some of the files.
            if not all(_path(folder, *image).is_file() for image in images):
                draft = folder.with_suffix(".draft")
                with ThreadPoolExecutor(max(1, int(cpu_limit()))) as threads:
                    list(threads.map(partial(_write, draft), images))
                shutil.rmtree(folder, ignore_errors=True)
                draft.rename(folder)
    except OSError as error:
        raise RaytrainError(
            f"Could not keep the generated images in {cache}: {error.strerror}. "
            "Point XDG_CACHE_HOME at a writable folder."
        ) from None
    return folder


def _path(folder: Path, split: str, index: int) -> Path:
    return folder / split / f"n{index % _CLASSES:02}" / f"{index:06}.JPEG"


def _write(folder: Path, image: tuple[str, int]) -> None:
    path = _path(folder, *image)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(generate_image(*image))
