"""From a test's fixtures, its marker and the options, to how it is measured."""

import platform
from dataclasses import replace
from functools import partial

import pytest

from pytest_raytrain.measure.instruments import StoreCpu
from pytest_raytrain.measure.loop import Harness, WorkLocation
from pytest_raytrain.measure.measured_test import Plan
from pytest_raytrain.model.counts import COUNTS
from pytest_raytrain.model.measurement import BENCHMARK as PLAIN
from pytest_raytrain.model.measurement import WARM_UP
from pytest_raytrain.model.result import Conditions
from pytest_raytrain.plugin.gating.keys import baseline_key
from pytest_raytrain.plugin.input_hooks import run_provenance, unrecorded
from pytest_raytrain.plugin.marker import key_of, rules_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.other_plugins import benchmark_adapter
from pytest_raytrain.plugin.other_plugins.time_limit import without_time_limit
from pytest_raytrain.plugin.parameters import parameter_values
from pytest_raytrain.plugin.signals import abandon_run
from pytest_raytrain.plugin.stash import BENCHMARK, CONNECTION, STORAGE
from pytest_raytrain.results.baselines import Baselines
from pytest_raytrain.storage.traffic import traffic_of


def baselines_of(config: pytest.Config) -> Baselines:
    settings = config.stash[SETTINGS]
    return Baselines(settings.baselines, chosen=settings.baselines != settings.root / "baselines")


def may_fork(item: pytest.Item) -> bool:
    """Returns whether the test's workers may be forks. A gated metric may be about their start."""
    from pytest_raytrain.cluster.forking import needs_fresh_workers, ray_can_fork

    settings, fixtures = item.config.stash[SETTINGS], getattr(item, "fixturenames", ())
    if settings.workers == "fresh" or settings.disabled or "train_faults" in fixtures:
        return False
    # A plain benchmark has no warm-up of ours in which to fork.
    if "_raytrain_throughput" not in fixtures:
        return False
    with unrecorded(item.config):  # This reads the modules of all tests.
        gates_a_metric = rules_of(item).metrics.keys() - COUNTS.keys() and not settings.counts
        return ray_can_fork() and not (gates_a_metric or needs_fresh_workers(settings.code))


def conditions_of(item: pytest.Function, kind: str) -> Conditions:
    key, connection = baseline_key(item), item.stash.get(CONNECTION, None)
    return Conditions(
        machine=key.machine,
        setting=key.setting,
        device=connection.cluster.device if connection else None,
        accelerator=connection.cluster.accelerator if connection else None,
        rules=rules_of(item, kind),
    )


def plan_for(item: pytest.Function, conditions: Conditions, kind: str) -> Plan:
    """Returns a plan that still lacks its rules for when to stop and whether to profile."""
    assert conditions.machine
    assert conditions.rules
    if kind != PLAIN:
        benchmark_adapter.mark_used(item.stash[BENCHMARK], parameter_values(item))
    settings, storage = item.config.stash[SETTINGS], item.config.stash.get(STORAGE, None)
    server = storage.service if storage and "store" in conditions.setting else None
    harness = Harness(
        timeout_s=settings.timeout_s,
        give_up=partial(abandon_run, item),
        location=item.stash.get(CONNECTION, None) or WorkLocation(),
        instruments=[StoreCpu(server.cpu_seconds)] if server else [],
        min_rounds=conditions.rules.min_rounds,
        once=settings.disabled or settings.counts,
    )
    if not settings.disabled:
        is_apart = WARM_UP in conditions.rules.metrics
        harness = replace(harness, counts="apart" if is_apart else "in the warm-up")
    if storage and server:
        harness = replace(harness, store_traffic=partial(traffic_of, str(storage.store.endpoint)))
    processor = conditions.machine.facts.get("cpu")
    return Plan(
        harness=harness,
        name=key_of(item),
        while_profiling=partial(without_time_limit, item),
        root=settings.root,
        provenance=run_provenance(item.config)
        | {"processor": processor, "architecture": platform.machine()},
    )
