"""One measured fit."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ray

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure import fit_details, fit_rounds
from pytest_raytrain.measure.fit_details import Fit, Fitted
from pytest_raytrain.measure.probe import Probe
from pytest_raytrain.measure.usage import Usage
from pytest_raytrain.train.follower import Follower
from pytest_raytrain.train.mailbox import clock_offset, open_mailbox
from pytest_raytrain.train.returning import result_of
from pytest_raytrain.train.worker import run_metered
from pytest_raytrain.train.wrapping import wrapped

_POLL_S = 0.25
_ANSWER_S = 30


def measure_fit(
    trainer: Any,
    make_s: float,
    probe: Probe,
    usage: Usage,
    object_store_bytes: Callable[[], float | None],
) -> Fitted:
    if not ray.is_initialized():
        raise RaytrainError(
            "throughput.fit needs a cluster, and starts none. "
            "Add make_trainer or ray_cluster to the test's arguments."
        )
    follower, done = Follower(probe, usage), threading.Event()

    def follow() -> None:
        while True:
            last = done.is_set()
            messages = ray.get(mailbox.take.remote(0 if last else _POLL_S), timeout=_ANSWER_S)
            follower.hear(messages, object_store_bytes())
            if last:
                return follower.finish()

    with open_mailbox() as mailbox, ThreadPoolExecutor(1, "raytrain-follower") as thread:
        trainer = wrapped(trainer, partial(run_metered, mailbox))
        offset = clock_offset(mailbox)
        following = thread.submit(follow)
        start = time.perf_counter()
        try:
            result = result_of(trainer)
        finally:
            fit_s = time.perf_counter() - start
            done.set()
        following.result()

    logs = [follower.logs[rank] for rank in sorted(follower.logs)]
    durations = {"make_s": make_s, "fit_s": fit_s}
    if logs and not follower.restarts:
        durations["startup_s"] = max(log.before.start for log in logs) - offset - start
    run, metrics = fit_rounds.run_of(logs, follower.seen, durations)
    fit = Fit(result, fit_details.timers(logs), fit_details.workers(logs), follower.restarts)
    # A lone round is a cold one, and cannot be compared with warm ones.
    cold = {"warm_up": False} if 0 in fit_rounds.shares(logs) else {}
    return Fitted(fit, run, metrics, {"workers": len(logs), **cold})
