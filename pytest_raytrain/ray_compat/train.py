"""The private parts of Ray Train, around a fit in the driver and inside its workers."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import ray
import ray.train

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.datasets.timings import timer_seconds
from pytest_raytrain.ray_compat.feature import Feature, if_told, replaced, require

_TRAINER = "ray.train.v2.api.data_parallel_trainer:DataParallelTrainer"
_CONTEXT = "ray.train.v2._internal.execution.context"

FITS = Feature("the deadline and the checks of a fit", fit=f"{_TRAINER}.fit")
SIGINT = Feature(
    "ending the run on Ctrl-C in a fit", register=f"{_TRAINER}._register_sigint_handler"
)
CHECKPOINTS = Feature(
    "train_faults",
    context=f"{_CONTEXT}:get_train_context",
    report=f"{_CONTEXT}:TrainContext.report",
    latest=f"{_CONTEXT}:TrainContext.get_checkpoint",
)
ATTEMPTS = Feature(
    "timing a restart that no failure caused",
    callback="ray.train.v2._internal.execution.callback:WorkerGroupCallback",
    hook="ray.train.v2._internal.execution.callback:WorkerGroupCallback.before_worker_group_shutdown",
)
UPLOADS = Feature(
    "the metric final_upload_s",
    context=f"{_CONTEXT}:get_train_context",
    threads=f"{_CONTEXT}:TrainContext.checkpoint_upload_threadpool",
)
SHARD_STATISTICS = Feature(
    "each worker's ray_data",
    context=f"{_CONTEXT}:get_train_context",
    split="ray.data._internal.iterator.stream_split_iterator:StreamSplitDataIterator",
)

# Older releases lack these features, and each function raises `RayLacks` there.
require_preemption = partial(require, "notice of preemption", "ray.train:get_preemption_info")
require_elastic = partial(
    require, "elastic training", "ray.train:ScalingConfig.elastic_resize_monitor_interval_s"
)
require_data_resume = partial(require, "mid-epoch resume", "ray.train:DatasetCheckpointConfig")
require_async_upload = partial(require, "asynchronous upload", "ray.train:CheckpointUploadMode")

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


def leaving_sigint_alone() -> AbstractContextManager[Any]:
    """Ray's handler calls sys.exit, which pytest takes for one failed test, and so carries on."""
    return SIGINT.set_to("register", lambda *_: None)


Upload = Callable[[Any, str], Any]
Report = Callable[[Upload | None], None]


def around_reports(around: Callable[[bool, Report], None]) -> AbstractContextManager[Any]:
    """Hooks every `ray.train.report` in this train worker, however the caller imported it.

    `around` hears whether there is a checkpoint, and makes the report, maybe with its own upload.
    """
    plain = CHECKPOINTS.context().report

    def report(*args: Any, **kwargs: Any) -> None:
        arguments = inspect.signature(plain).bind(*args, **kwargs).arguments

        def make(upload: Upload | None) -> None:
            if upload:
                arguments["checkpoint_upload_fn"] = upload
                modes = ray.train.CheckpointUploadMode
                if arguments.get("checkpoint_upload_mode") == modes.NO_UPLOAD:
                    arguments["checkpoint_upload_mode"] = modes.SYNC
            plain(**arguments)

        around(arguments.get("checkpoint") is not None, make)

    return replaced(CHECKPOINTS.context(), "report", report)


@UPLOADS.or_else(None)
def wait_for_uploads() -> None:
    """Waits in a train worker whose function has returned, as Ray itself would do next."""
    UPLOADS.context().checkpoint_upload_threadpool.shutdown()


@ATTEMPTS.or_else(())
def before_each_shutdown(call: Callable[[], object]) -> list[Any]:
    """Returns callbacks for a RunConfig. No public one hears of a resize or an expired notice."""
    methods = {"before_worker_group_shutdown": lambda *_: call()}
    return [type("BeforeShutdown", (ATTEMPTS.callback,), methods)()]


@contextmanager
def hearing_checkpoints(hear: Callable[[Any, float], None]) -> Iterator[None]:
    """Tells of each checkpoint that this train worker gets or opens, and its download's seconds."""
    context, cls = CHECKPOINTS.context(), ray.train.Checkpoint
    plain_get, plain_to, plain_as = context.get_checkpoint, cls.to_directory, cls.as_directory
    depth = 0

    def get_checkpoint() -> Any:
        if (checkpoint := plain_get()) is not None:
            hear(checkpoint, 0.0)
        return checkpoint

    @contextmanager
    def timed(checkpoint: Any) -> Iterator[None]:
        nonlocal depth
        start, depth = monotonic(), depth + 1
        try:
            yield
        finally:
            depth -= 1
        if not depth:  # In some versions of Ray, one of the two calls the other.
            hear(checkpoint, monotonic() - start)

    def to_directory(checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
        with timed(checkpoint):
            return plain_to(checkpoint, *args, **kwargs)

    @contextmanager
    def as_directory(checkpoint: Any) -> Iterator[str]:
        with ExitStack() as stack:
            with timed(checkpoint):
                folder = stack.enter_context(plain_as(checkpoint))
            yield folder

    with (
        replaced(context, "get_checkpoint", get_checkpoint),
        replaced(cls, "to_directory", to_directory),
        replaced(cls, "as_directory", as_directory),
    ):
        yield


@SHARD_STATISTICS.or_else(None)
def shard_statistics() -> dict[str, dict[str, float]]:
    """Returns the figures of each dataset that this train worker read, as far as Ray has them."""
    provider = SHARD_STATISTICS.context().dataset_shard_provider
    shards = if_told(provider, "_cached_dataset_shards")
    if shards is None:
        shards = provider._dataset_iterators
    return {name: _statistics(shard) for name, shard in shards.items()}


def _statistics(shard: Any) -> dict[str, float]:
    is_split = isinstance(shard, SHARD_STATISTICS.split)
    stats = shard._iter_stats if is_split else _stats_of(shard._base_dataset)
    figures = {name: timer_seconds(stats, timer) for name, timer in _ITERATOR_STAGES.items()}
    figures["producer_rows_per_s"] = _producer_rate(shard, stats)
    return {name: value for name, value in figures.items() if value is not None}


def _stats_of(dataset: Any) -> Any:
    read = if_told(dataset, "_raw_stats") or dataset._plan.stats
    return read()


@SHARD_STATISTICS.or_else(None)
def _producer_rate(shard: Any, stats: Any) -> float:
    if isinstance(shard, SHARD_STATISTICS.split):
        stats = ray.get(shard._coord_actor.stats.remote(), timeout=_STATS_TIMEOUT_S)
    summary = stats.to_summary()
    # The splitter makes no blocks of its own.
    while not (summary.operators_stats and summary.operators_stats[-1].output_num_rows):
        (summary,) = summary.parents
    stages = [stage for stage in _stages(summary) if stage.earliest_start_time]
    start = min(stage.earliest_start_time for stage in stages)
    seconds = max(stage.latest_end_time for stage in stages) - start
    return float(summary.operators_stats[-1].output_num_rows.sum / seconds)


def _stages(summary: Any) -> list[Any]:
    earlier = (stage for parent in summary.parents for stage in _stages(parent))
    return [*summary.operators_stats, *earlier]
