"""From a test's fixtures, its marker and the options, to how it is measured."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest

from pytest_raytrain.measure.instruments import StoreCpu
from pytest_raytrain.measure.loop import Harness, WorkLocation
from pytest_raytrain.measure.measured_test import Conditions, MeasuredTest, Profiling
from pytest_raytrain.model.measurement import BENCHMARK as PLAIN
from pytest_raytrain.model.measurement import Key
from pytest_raytrain.plugin.input_hooks import run_provenance, unrecorded
from pytest_raytrain.plugin.keys import baseline_key
from pytest_raytrain.plugin.marker import blank_result, rules_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.other_plugins import benchmark_adapter
from pytest_raytrain.plugin.other_plugins.time_limit import without_time_limit
from pytest_raytrain.plugin.output.progress import progress_of
from pytest_raytrain.plugin.output.unfinished import keep_unfinished
from pytest_raytrain.plugin.parameters import parameter_values
from pytest_raytrain.plugin.signals import abandon_run
from pytest_raytrain.plugin.stash import (
    AGAINST,
    BENCHMARK,
    CONNECTION,
    PARTNER,
    STORAGE,
)
from pytest_raytrain.results.baselines import Baselines


class Outlook(NamedTuple):
    """What a test's inputs so far say of the verdict to come."""

    same_inputs: bool = False
    may_be_replayed: bool = False


def measured_test(item: pytest.Function, foresee: Callable[[Key], Outlook]) -> MeasuredTest:
    """`foresee` is asked when the test begins to measure."""
    rules_of(item)  # A mistake in the marker is not to wait for a cluster.
    config = item.config
    # Against a ref and under `raytrain run`, stored rounds have no say.
    baselines = (
        None if AGAINST in config.stash or config.stash[SETTINGS].script else baselines_of(config)
    )

    def show(note: str) -> None:
        progress_of(config).show(note and f"{note}, in {item.name}")

    return MeasuredTest(blank_result(item), baselines, partial(_conditions, item, foresee), show)


def baselines_of(config: pytest.Config) -> Baselines:
    settings = config.stash[SETTINGS]
    return Baselines(settings.baselines, chosen=settings.baselines != settings.root / "baselines")


def may_fork(item: pytest.Item) -> bool:
    """Only for a test whose verdict rests on its rate alone. A metric may be about the start."""
    from pytest_raytrain.cluster.forking import needs_fresh_workers, ray_can_fork

    settings, fixtures = item.config.stash[SETTINGS], getattr(item, "fixturenames", ())
    if settings.workers == "fresh" or settings.disabled or "train_faults" in fixtures:
        return False
    # A plain benchmark has no warm-up of ours in which to fork.
    if "_raytrain_throughput" not in fixtures:
        return False
    with unrecorded(item.config):  # This reads the modules of all tests.
        return ray_can_fork() and not (rules_of(item).metrics or needs_fresh_workers(settings.code))


def _conditions(item: pytest.Function, foresee: Callable[[Key], Outlook], kind: str) -> Conditions:
    if kind != PLAIN:
        benchmark_adapter.mark_used(item.stash[BENCHMARK], parameter_values(item))
    settings, key = item.config.stash[SETTINGS], baseline_key(item)
    place: dict[str, object] = {"machine": key.machine, "setting": key.setting}
    if connection := item.stash.get(CONNECTION, None):
        cluster = connection.cluster
        place |= {"device": cluster.device, "accelerator": cluster.accelerator}
    storage = item.config.stash.get(STORAGE, None)
    server = storage.service if storage and "store" in key.setting else None
    harness = Harness(
        timeout_s=settings.timeout_s,
        give_up=partial(abandon_run, item),
        location=connection or WorkLocation(),
        instruments=[StoreCpu(server.cpu_seconds)] if server else [],
        once=settings.disabled,
    )
    code, partner = run_provenance(item.config), item.config.stash.get(PARTNER, None)
    untimed, keep = partial(without_time_limit, item), partial(keep_unfinished, item.config)
    outlook = foresee(key)
    # A replay takes its own profiles, of both sides.
    when = "never" if outlook.may_be_replayed and settings.profile == "auto" else settings.profile
    profiling, rules = Profiling(when, settings.root, untimed, keep), rules_of(item, kind)
    return Conditions(place, rules, harness, code, partner, profiling, outlook.same_inputs)
