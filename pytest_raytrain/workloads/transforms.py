"""The six image transforms of Ray's ingest benchmark."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, get_args

from pytest_raytrain.errors import RaytrainError

if TYPE_CHECKING:
    import torch

TransformName = Literal[
    "random_crop", "large_crop", "small_crop", "center_crop", "scale_up", "scale_down"
]
SIDE = 224
IMAGE_BYTES = 3 * SIDE * SIDE * 4
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@functools.cache
def image_transform(name: str) -> "Callable[[Any], torch.Tensor]":
    """From a Pillow image in RGB to a normalised float32 tensor of 3×224×224."""
    from torchvision import transforms as t

    steps = [*geometry(name, t), t.ToTensor(), t.Normalize(mean=MEAN, std=STD)]
    composed: Callable[[Any], torch.Tensor] = t.Compose(steps)
    return composed


def geometry(name: str, t: Any) -> list[Any]:
    """A transform's crops and flips, from either version `t` of torchvision's transforms."""
    if name not in get_args(TransformName):
        choices = ", ".join(get_args(TransformName))
        raise RaytrainError(f"There is no transform {name!r}. Choose from {choices}.")
    crop, flip = functools.partial(t.RandomResizedCrop, SIDE), t.RandomHorizontalFlip()
    return {
        "random_crop": [crop(scale=(0.05, 1.0), ratio=(0.75, 1.33), antialias=True), flip],
        "large_crop": [crop(scale=(0.2, 1.0), ratio=(0.5, 2.0), antialias=True), flip],
        "small_crop": [crop(scale=(0.05, 0.5), ratio=(0.9, 1.1), antialias=True), flip],
        "center_crop": [t.Resize(256), t.CenterCrop(SIDE)],
        "scale_up": [t.Resize(320), t.RandomCrop(SIDE), flip],
        "scale_down": [t.Resize(180), t.RandomCrop(180), t.Resize(SIDE), flip],
    }[name]


def image_column_names(count: int) -> list[str]:
    if count < 1:
        raise RaytrainError(f"image_columns must be 1 or more, not {count}.")
    return ["image", *(f"image_{n}" for n in range(1, count))]
