"""Tells what a train function draws and when it steps, without its help."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from pytest_raytrain.ray_compat.data_loaders import Follow
from pytest_raytrain.ray_compat.datasets.batches import following_batches
from pytest_raytrain.ray_compat.feature import Feature, replaced

_NAME = "raytrain_name"
_ITERATOR = "ray.data.iterator:DataIterator"
SHARDS = Feature(
    "following Ray Data in a train function that has no metered",
    get="ray.train.v2._internal.execution.context:TrainContext.get_dataset_shard",
    whole="ray.data._internal.iterator.iterator_impl:DataIteratorImpl",
    materialize=f"{_ITERATOR}.materialize",
)


@contextmanager
def following_datasets(
    follow_of: Callable[[str | None], Follow | None],
    materializing: Callable[[str | None, Callable[[], Any]], Any],
) -> Iterator[None]:
    """Both callbacks get the trainer's name for the dataset, which a materialized shard keeps."""

    def get(plain: Any, context: Any, dataset_info: Any) -> Any:
        shard = plain(context, dataset_info)
        setattr(shard, _NAME, dataset_info.dataset_name)
        return shard

    def materialize(plain: Any, iterator: Any) -> Any:
        name = _name_of(iterator)
        dataset = materializing(name, functools.partial(plain, iterator))
        setattr(dataset, _NAME, name)
        return dataset

    with ExitStack() as stack:
        if "ray.data" in sys.modules:
            stack.enter_context(SHARDS.around("get", get))
            stack.enter_context(SHARDS.around("materialize", materialize))
            stack.enter_context(following_batches(lambda iterator: follow_of(_name_of(iterator))))
        yield


@SHARDS.or_else(None)
def _name_of(iterator: Any) -> str | None:
    dataset = iterator._base_dataset if isinstance(iterator, SHARDS.whole) else None
    return getattr(iterator, _NAME, None) or getattr(dataset, _NAME, None)


def hearing_steps(stepped: Callable[[], None]) -> AbstractContextManager[Any]:
    """Calls `stepped` after each step of any torch optimiser."""
    if "torch" not in sys.modules:
        return nullcontext()
    from torch.optim.optimizer import register_optimizer_step_post_hook

    return register_optimizer_step_post_hook(lambda *_: stepped())


def hearing_boosts(boosts: Callable[[Any], None]) -> AbstractContextManager[Any]:
    """Calls `boosts` with the matrix before each of XGBoost's boosting rounds."""
    if "xgboost" not in sys.modules:
        return nullcontext()
    kind = sys.modules["xgboost"].Booster
    plain = kind.update

    @functools.wraps(plain)
    def update(booster: Any, dtrain: Any, *args: Any, **kwargs: Any) -> Any:
        boosts(dtrain)
        return plain(booster, dtrain, *args, **kwargs)

    return replaced(kind, "update", update)
