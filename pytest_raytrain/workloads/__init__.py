"""The cases, loaders, transforms and tasks of the bundled suites.

Ray and torch are slow to import, and every run of perf_tests collects every case. So these names
load on first use, and a case imports the code that does its work only in `prepare`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_raytrain.workloads.images.classification import (
        ImageClassification as ImageClassification,
    )
    from pytest_raytrain.workloads.images.datasets import s3_parquet as s3_parquet
    from pytest_raytrain.workloads.images.datasets import s3_read_images as s3_read_images
    from pytest_raytrain.workloads.images.datasets import s3_tuned as s3_tuned
    from pytest_raytrain.workloads.images.datasets import s3_url_image as s3_url_image
    from pytest_raytrain.workloads.images.ingest import IngestCase as IngestCase
    from pytest_raytrain.workloads.images.tuned import TunedImages as TunedImages
    from pytest_raytrain.workloads.inference.case import InferenceCase as InferenceCase
    from pytest_raytrain.workloads.pixels import normalise_images as normalise_images
    from pytest_raytrain.workloads.recsys import Recsys as Recsys
    from pytest_raytrain.workloads.tabular.task import ShuffledTabular as ShuffledTabular
    from pytest_raytrain.workloads.text.cases import LanguageModelCase as LanguageModelCase
    from pytest_raytrain.workloads.text.cases import TextCase as TextCase
    from pytest_raytrain.workloads.text.cases import count_tokens as count_tokens
    from pytest_raytrain.workloads.training.loaders import Loader as Loader
    from pytest_raytrain.workloads.training.loaders import MockLoader as MockLoader
    from pytest_raytrain.workloads.training.loaders import RayDataLoader as RayDataLoader
    from pytest_raytrain.workloads.training.loaders import TorchLoader as TorchLoader
    from pytest_raytrain.workloads.training.task import Task as Task
    from pytest_raytrain.workloads.training.trainer import Training as Training
    from pytest_raytrain.workloads.training_cases import ImageTrainingCase as ImageTrainingCase
    from pytest_raytrain.workloads.training_cases import RecoveryCase as RecoveryCase
    from pytest_raytrain.workloads.training_cases import RecsysCase as RecsysCase
    from pytest_raytrain.workloads.training_cases import TabularCase as TabularCase
    from pytest_raytrain.workloads.transforms import image_transform as image_transform

_NAMES = {
    "images.classification": ("ImageClassification",),
    "images.datasets": ("s3_parquet", "s3_read_images", "s3_tuned", "s3_url_image"),
    "images.ingest": ("IngestCase",),
    "images.tuned": ("TunedImages",),
    "inference.case": ("InferenceCase",),
    "pixels": ("normalise_images",),
    "recsys": ("Recsys",),
    "tabular.task": ("ShuffledTabular",),
    "text.cases": ("LanguageModelCase", "TextCase", "count_tokens"),
    "training.loaders": ("Loader", "MockLoader", "RayDataLoader", "TorchLoader"),
    "training.task": ("Task",),
    "training.trainer": ("Training",),
    "training_cases": ("ImageTrainingCase", "RecoveryCase", "RecsysCase", "TabularCase"),
    "transforms": ("image_transform",),
}
__all__ = [name for names in _NAMES.values() for name in names]


def __getattr__(name: str) -> object:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
