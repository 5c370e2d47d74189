"""Every private API of Ray Train that we use. The training tests fail when one moves."""

import contextlib
import inspect
import socket
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import ray
import ray.train
from ray.train.v2._internal.execution.context import get_train_context

_STATS_TIMEOUT_S = 5
_ITERATOR_STAGES = {
    "prefetch_s": "iter_wait_s",
    "fetch_s": "iter_get_s",
    "block_to_batch_s": "iter_next_batch_s",
    "format_s": "iter_format_batch_s",
    "collate_s": "iter_collate_batch_s",
    "finalize_s": "iter_finalize_batch_s",
    "blocked_s": "iter_total_blocked_s",
    "user_code_s": "iter_user_s",
}


def leaving_sigint_alone(trainer_cls: type) -> contextlib.AbstractContextManager[Any]:
    """Its handler calls sys.exit, which pytest takes for one failed test, and carries on."""
    return mock.patch.object(trainer_cls, "_register_sigint_handler", create=True)


def on_cpu(train_fn: Callable[[], Any]) -> Any:
    """In a train worker that holds a logical GPU, which Ray would hand to torch as `cuda`."""
    if "ray.train.torch" not in sys.modules:
        return train_fn()
    from ray.air._internal import device_manager
    from ray.air._internal.device_manager.cpu import CPUTorchDeviceManager

    with mock.patch.object(device_manager, "_torch_device_manager", CPUTorchDeviceManager()):
        return train_fn()


def find_ports_on_loopback() -> None:
    """In a train worker. To find a free MASTER_PORT, Ray binds to every address."""
    from ray.train._internal import utils

    def free_port(*_: object) -> int:
        with socket.socket() as one:
            one.bind(("127.0.0.1", 0))
            return int(one.getsockname()[1])

    vars(utils)["find_free_port"] = free_port


Upload = Callable[[Any, str], Any]
Report = Callable[[Upload | None], None]


def around_reports(
    around: Callable[[bool, Report], None],
) -> contextlib.AbstractContextManager[Any]:
    """In a train worker: every `ray.train.report`, however the caller imported it.

    `around` hears whether there is a checkpoint, and makes the report, maybe with its own upload.
    """
    plain = get_train_context().report

    def report(*args: Any, **kwargs: Any) -> None:
        given = inspect.signature(plain).bind(*args, **kwargs).arguments

        def make(upload: Upload | None) -> None:
            if upload:
                given["checkpoint_upload_fn"] = upload
                given["checkpoint_upload_mode"] = ray.train.CheckpointUploadMode.SYNC
            plain(**given)

        around(given.get("checkpoint") is not None, make)

    return mock.patch.object(get_train_context(), "report", report)


def hearing_get_checkpoint(hear: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """In a train worker: every checkpoint that `ray.train.get_checkpoint` returns."""
    plain: Callable[[], Any] = get_train_context().get_checkpoint

    def get_checkpoint() -> Any:
        if (checkpoint := plain()) is not None:
            hear(checkpoint)
        return checkpoint

    return mock.patch.object(get_train_context(), "get_checkpoint", get_checkpoint)


def shard_statistics() -> dict[str, dict[str, float]]:
    """In a train worker, for each dataset that it read. A figure that has moved is left out."""
    found: dict[str, dict[str, float]] = {}
    with contextlib.suppress(Exception):
        provider: Any = get_train_context().dataset_shard_provider
        shards = vars(provider).get("_cached_dataset_shards") or provider._dataset_iterators
        for name, shard in shards.items():
            found[name] = _statistics(shard)
    return found


def _statistics(shard: Any) -> dict[str, float]:
    figures = {}
    split = hasattr(shard, "_coord_actor")
    for name, timer in _ITERATOR_STAGES.items():
        with contextlib.suppress(Exception):
            stats = shard._iter_stats if split else shard._base_dataset._raw_stats()
            figures[name] = float(getattr(stats, timer).get())
    with contextlib.suppress(Exception):
        stats = (
            ray.get(shard._coord_actor.stats.remote(), timeout=_STATS_TIMEOUT_S)
            if split
            else shard._base_dataset._raw_stats()
        )
        summary = stats.to_summary()
        # The splitter makes no blocks of its own.
        while not (summary.operators_stats and summary.operators_stats[-1].output_num_rows):
            (summary,) = summary.parents
        stages = [stage for stage in _stages(summary) if stage.earliest_start_time]
        seconds = max(one.latest_end_time for one in stages) - min(
            one.earliest_start_time for one in stages
        )
        rows = summary.operators_stats[-1].output_num_rows.sum
        figures["producer_rows_per_s"] = float(rows / seconds)
    return figures


def _stages(summary: Any) -> list[Any]:
    return [*summary.operators_stats, *(one for up in summary.parents for one in _stages(up))]
