"""The loaders and transforms of the bundled suite. They load on first use: they need Ray."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_raytrain.workloads.ingest import IngestCase
    from pytest_raytrain.workloads.loaders import s3_parquet, s3_read_images, s3_url_image
    from pytest_raytrain.workloads.transforms import image_transform

__all__ = ["IngestCase", "image_transform", "s3_parquet", "s3_read_images", "s3_url_image"]

_MODULES = {"IngestCase": "ingest", "image_transform": "transforms"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'loaders')}"), name)
