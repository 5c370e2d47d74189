"""The loaders, transforms and tasks of the bundled suites. They need Ray, so load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_raytrain.workloads.classification import ImageClassification
    from pytest_raytrain.workloads.inference.case import InferenceCase
    from pytest_raytrain.workloads.ingest import IngestCase
    from pytest_raytrain.workloads.loaders import s3_parquet, s3_read_images, s3_tuned, s3_url_image
    from pytest_raytrain.workloads.pixels import normalise_images
    from pytest_raytrain.workloads.recsys import Recsys
    from pytest_raytrain.workloads.tabular import ShuffledTabular
    from pytest_raytrain.workloads.text.cases import LanguageModelCase, TextCase, count_tokens
    from pytest_raytrain.workloads.training.loaders import (
        Loader,
        MockLoader,
        RayDataLoader,
        TorchLoader,
    )
    from pytest_raytrain.workloads.training.task import Task
    from pytest_raytrain.workloads.training.trainer import Training
    from pytest_raytrain.workloads.training_cases import (
        ImageTrainingCase,
        RecoveryCase,
        RecsysCase,
        TabularCase,
    )
    from pytest_raytrain.workloads.transforms import image_transform
    from pytest_raytrain.workloads.tuned import TunedImages

__all__ = [
    "ImageClassification",
    "ImageTrainingCase",
    "InferenceCase",
    "IngestCase",
    "LanguageModelCase",
    "Loader",
    "MockLoader",
    "RayDataLoader",
    "RecoveryCase",
    "Recsys",
    "RecsysCase",
    "ShuffledTabular",
    "TabularCase",
    "Task",
    "TextCase",
    "TorchLoader",
    "Training",
    "TunedImages",
    "count_tokens",
    "image_transform",
    "normalise_images",
    "s3_parquet",
    "s3_read_images",
    "s3_tuned",
    "s3_url_image",
]

_NAMES = {
    "classification": ("ImageClassification",),
    "inference.case": ("InferenceCase",),
    "ingest": ("IngestCase",),
    "loaders": ("s3_parquet", "s3_read_images", "s3_tuned", "s3_url_image"),
    "pixels": ("normalise_images",),
    "recsys": ("Recsys",),
    "tabular": ("ShuffledTabular",),
    "text.cases": ("LanguageModelCase", "TextCase", "count_tokens"),
    "training.loaders": ("Loader", "MockLoader", "RayDataLoader", "TorchLoader"),
    "training.task": ("Task",),
    "training.trainer": ("Training",),
    "training_cases": ("ImageTrainingCase", "RecoveryCase", "RecsysCase", "TabularCase"),
    "transforms": ("image_transform",),
    "tuned": ("TunedImages",),
}


def __getattr__(name: str) -> object:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
