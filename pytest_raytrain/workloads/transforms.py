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
    """Returns a function from a Pillow image in RGB to a normalised float32 tensor of 3×224×224."""
    from torchvision import transforms

    steps = [*geometry(name, transforms), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    composed: Callable[[Any], torch.Tensor] = transforms.Compose(steps)
    return composed


def geometry(name: str, api: Any) -> list[Any]:
    """Returns a transform's crops and flips. `api` is `torchvision.transforms`, or its `v2`."""
    if name not in get_args(TransformName):
        choices = ", ".join(get_args(TransformName))
        raise RaytrainError(f"There is no transform {name!r}. Choose from {choices}.")
    crop, flip = functools.partial(api.RandomResizedCrop, SIDE), api.RandomHorizontalFlip()
    return {
        "random_crop": [crop(scale=(0.05, 1.0), ratio=(0.75, 1.33), antialias=True), flip],
        "large_crop": [crop(scale=(0.2, 1.0), ratio=(0.5, 2.0), antialias=True), flip],
        "small_crop": [crop(scale=(0.05, 0.5), ratio=(0.9, 1.1), antialias=True), flip],
        "center_crop": [api.Resize(256), api.CenterCrop(SIDE)],
        "scale_up": [api.Resize(320), api.RandomCrop(SIDE), flip],
        "scale_down": [api.Resize(180), api.RandomCrop(180), api.Resize(SIDE), flip],
    }[name]


def image_column_names(count: int) -> list[str]:
    if count < 1:
        raise RaytrainError(f"image_columns must be 1 or more, not {count}.")
    return ["image", *(f"image_{number}" for number in range(1, count))]
