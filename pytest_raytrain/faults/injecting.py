"""The driver's side of one fit under faults."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.train import Checkpoint, UserCallback

from pytest_raytrain.cluster.lease import Lease
from pytest_raytrain.errors import NotRecovered, RaytrainError
from pytest_raytrain.faults import complaints, strikes
from pytest_raytrain.faults.link import Link, open_timeline
from pytest_raytrain.faults.outages import store_faults
from pytest_raytrain.faults.plan import STORE, Fault
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.faults.witness import run_witnessed
from pytest_raytrain.storage.session import Storage
from pytest_raytrain.train.failures import rank_tracebacks, worker_tracebacks
from pytest_raytrain.train.returning import result_of
from pytest_raytrain.train.wrapping import wrapped

_HEAD = "node:__internal_head__"


@dataclass(frozen=True)
class Ground:
    """Where the faults strike, and what the run may do there."""

    lease: Lease
    storage: Callable[[], Storage | None]
    may_kill_nodes: bool
    """Those of an attached cluster."""


def fit_under(faults: list[Fault], trainer: Any, ground: Ground) -> tuple[Any, Timeline]:
    """Ray's result, once every fault has fired and the fit has come through."""
    kinds = {fault.kind for fault in faults}
    with contextlib.ExitStack() as stack:
        spared = _spared_nodes(ground) if "kill_node" in kinds else []
        if spared:
            stack.enter_context(ground.lease.replacing_nodes())
        link = stack.enter_context(open_timeline(faults))
        if kinds.intersection(STORE):
            stack.enter_context(_outages(link, faults, ground))
        trainer = wrapped(trainer, partial(run_witnessed, link, spared))
        config = trainer.run_config
        callbacks = [*(config.callbacks or ()), _Controller(link)]
        trainer.run_config = dataclasses.replace(config, callbacks=callbacks)
        if "kill_data_task" in kinds:
            trainer.datasets = _with_mortal_tasks(trainer.datasets, link)
        try:
            result = result_of(trainer)
        except Exception as error:
            if not (timeline := _so_far(link)) or not timeline.firings:
                raise
            reason = worker_tracebacks(error) or str(error)
            path, limit = timeline.latest_checkpoint, config.failure_config.max_failures
            raise NotRecovered(
                complaints.not_recovered(timeline, limit, reason),
                path and Checkpoint(path, config.storage_context.storage_filesystem),
            ) from error
        timeline = link.timeline()
    if unfired := list(complaints.unfired(timeline)):
        raise RaytrainError("\n".join(unfired))
    if ignored := complaints.ignored_checkpoint(timeline):
        raise NotRecovered(ignored, result.checkpoint)
    return result, timeline


def _so_far(link: Link) -> Timeline | None:
    """The fit may have failed with the whole cluster."""
    try:
        return link.timeline(timeout_s=30)
    except ray.exceptions.RayError:
        return None


class _Controller(UserCallback):
    """In Ray Train's controller, which alone knows when a checkpoint counts."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def after_report(self, run_context: Any, metrics: Any, checkpoint: Any) -> None:
        self._link.ask(Timeline.accepted, checkpoint and checkpoint.path)

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        self._link.ask(Timeline.failed, rank_tracebacks(worker_exceptions))


def _spared_nodes(ground: Ground) -> list[str]:
    if ground.lease.cluster.attached and not ground.may_kill_nodes:
        raise RaytrainError(
            "kill_node would kill a node of the attached cluster, with every job on it. "
            "If you may, pass --raytrain-kill-nodes."
        )
    nodes = [node for node in ray.nodes() if node["Alive"]]
    own = ray.get_runtime_context().get_node_id()
    spared = [one["NodeID"] for one in nodes if one["NodeID"] == own or _HEAD in one["Resources"]]
    if len(spared) == len(nodes) and not ground.lease.cluster.attached:
        raise RaytrainError(
            "kill_node needs a node besides the driver's. Use cluster_fixture(num_nodes=2)."
        )
    return spared


def _outages(
    link: Link, faults: list[Fault], ground: Ground
) -> contextlib.AbstractContextManager[None]:
    if (storage := ground.storage()) is None:
        raise RaytrainError("An S3 fault needs a test that uses s3_store or image_corpus.")
    if storage.service is None:
        raise RaytrainError(
            "An S3 fault pauses the server, so it needs one of ours: --raytrain-s3=moto or minio."
        )
    return store_faults(
        link, faults, storage.service, urlsplit(storage.store.endpoint or "").port or 0
    )


def _with_mortal_tasks(datasets: dict[str, Any], link: Link) -> dict[str, Any]:
    if not datasets:
        raise RaytrainError("kill_data_task needs a trainer with datasets=.")
    names = ["train"] if "train" in datasets else list(datasets)
    return datasets | {name: strikes.mortal(datasets[name], link) for name in names}
