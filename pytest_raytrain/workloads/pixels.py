"""Decoding and transforming images as uint8 tensors, and normalising them a batch at a time."""

import contextlib
import functools
import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import simplejpeg
import torch
from PIL import Image

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.workloads.transforms import MEAN, STD, geometry


def decode_image(data: bytes) -> torch.Tensor:
    """Returns an RGB tensor of 3×H×W, with the same pixels as Pillow gives."""
    if not isinstance(data, bytes):
        raise RaytrainError(f"The image column must hold encoded bytes, not {data!r:.60}.")
    return torch.from_numpy(_rgb(data)).permute(2, 0, 1)


def _rgb(data: bytes) -> np.ndarray:
    # Pillow reads more formats, converts CMYK differently, and explains a damaged file better.
    with contextlib.suppress(ValueError):
        if simplejpeg.decode_jpeg_header(data)[2] in ("YCbCr", "Gray"):
            pixels: np.ndarray = simplejpeg.decode_jpeg(data)
            return pixels
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))


@functools.cache
def pixel_transform(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """Returns the crops and flips of `image_transform`, from v2, which resizes uint8 as it is."""
    from torchvision.transforms import v2

    composed: Callable[[torch.Tensor], torch.Tensor] = v2.Compose(geometry(name, v2))
    return composed


def normalise_images(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the batch with its uint8 images as normalised float32, on the same device."""
    return {
        name: _normalised(column) if _holds_pixels(column) else column
        for name, column in batch.items()
    }


def _holds_pixels(column: object) -> bool:
    return isinstance(column, torch.Tensor) and (column.dtype, column.ndim) == (torch.uint8, 4)


def _normalised(pixels: torch.Tensor) -> torch.Tensor:
    scale, shift = _coefficients(pixels.device)
    if not pixels.is_cpu:
        return torch.addcmul(shift, pixels, scale)
    # An image at a time stays in the cache, and torch's threads would spin on the decoders' cores.
    floats, times, plus = np.empty(pixels.shape, np.float32), scale.numpy(), shift.numpy()
    for image, out in zip(pixels.numpy(), floats, strict=True):
        out[...] = image
        out *= times
        out += plus
    return torch.from_numpy(floats)


@functools.cache
def _coefficients(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    mean, std = (torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, STD))
    return 1 / (255 * std), -mean / std
