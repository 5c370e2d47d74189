"""From the stages of two measurements to a cause."""

import sys
from types import SimpleNamespace

import pytest
from builders import measurement, result_of, staged

from pytest_raytrain.measure.round_stages import stages_of
from pytest_raytrain.model.measurement import Metric, Round, Run, Stages
from pytest_raytrain.model.rules import Gate, Rules
from pytest_raytrain.model.stage_seconds import (
    FILLING,
    SCHEDULING,
    STARTING,
    STARVED,
    StageTotals,
)
from pytest_raytrain.ray_compat.datasets.blocks import between_blocks, block_costs, shared_listing

USUAL = {"ReadCSV": 0.2, "Map(decode)": 0.5, "collate": 0.1, "step": 0.2}


def cause(before, now, rules=None):
    before, now = (side if hasattr(side, "runs") else measurement(side) for side in (before, now))
    return result_of(before, now, rules).cause


@pytest.mark.parametrize("stage", USUAL)
def test_the_stage_that_grew_is_named(stage):
    found = cause(staged(1.0, USUAL), staged(1.4, USUAL | {stage: USUAL[stage] + 0.4}))
    assert found == f"{stage}: {USUAL[stage] * 10:g} → {USUAL[stage] * 10 + 4:g} ms a row"


def test_no_cause_is_given_where_nothing_got_slower():
    assert cause(staged(1.0, USUAL), staged(1.02, USUAL | {"collate": 0.5})) is None


@pytest.mark.parametrize(
    ("now", "why"),
    [
        (USUAL, "none grew"),
        (USUAL | {"collate": 0.15}, "none grew"),
        ({name: 1.4 * seconds for name, seconds in USUAL.items()}, "none grew"),
        (USUAL | {"ReadCSV": 0.4, "step": 0.42}, "several grew, step: 2 → 4.2 ms a row and Read"),
    ],
)
def test_it_says_so_where_no_stage_stands_out(now, why):
    assert cause(staged(1.0, USUAL), staged(1.4, now)).startswith(f"no single stage: {why}")


@pytest.mark.parametrize(
    ("grown", "named"),
    [
        ({"collate": 0.5, "step": 0.45}, "collate: "),
        ({"collate": 0.3, "fetch": 0.17, "step": 0.5}, "no single stage: several grew, collate"),
        ({"collate": 0.2, "step": 0.6}, "step: "),
    ],
)
def test_a_step_is_not_blamed_for_what_the_iterator_took_from_it(grown, named):
    usual = USUAL | {"fetch": 0.01}
    found = cause(staged(1.0, usual), staged(1.4, usual | grown))
    assert found.startswith(named)
    assert ("step" in found) == (named == "step: ")


def test_a_stage_that_always_swings_is_not_blamed():
    def swinging(seconds, reads):
        return Run(rounds=[staged(seconds, USUAL | {"ReadCSV": s}).rounds[0] for s in reads])

    found = cause(swinging(1.0, [0.1, 0.9] * 3), swinging(1.3, [0.2, 1.2] * 3))
    assert found.startswith("no single stage")


def test_a_little_more_in_many_tasks_does_not_outweigh_the_step():
    wide = USUAL | {"Map(decode)": 60.0}
    now = wide | {"Map(decode)": 66.0, "step": 0.7}
    assert cause(staged(1.0, wide), staged(1.5, now)).startswith("step: ")


def test_a_new_stage_is_blamed_and_a_renamed_one_is_not():
    added = USUAL | {"Map(blur)": 0.4}
    assert cause(staged(1.0, USUAL), staged(1.4, added)) == "Map(blur): new → 4 ms a row"
    renamed = {"ReadCSV": 0.2, "Map(load)": 0.5, "collate": 0.1, "step": 0.6}
    assert cause(staged(1.0, USUAL), staged(1.4, renamed)).startswith("step: ")


def test_a_baseline_without_stages_is_said_to_lack_them():
    bare = Run(rounds=[Round(rows=100, seconds=1.0)] * 5)
    assert "the baseline has no stages" in cause(bare, staged(1.5, USUAL))


def test_what_else_changed_follows_the_stage():
    def side(seconds, decode, spilled, share, **stamp):
        run = staged(seconds, USUAL | {"Map(decode)": decode})
        samples = {"spilled_bytes": [spilled], "store_cpu_share": [share]}
        return run.model_copy(update={"samples": samples, **stamp})

    before = side(1.0, 0.51, 0.0, 0.1, commit="1a2b3c4", versions={"ray": "2", "pillow": "12.3"})
    now = side(1.3, 0.74, 3e8, 0.3, commit="5d6e7f8", versions={"ray": "2", "pillow": "13.0"})
    assert cause(before, now).split("; ") == [
        "Map(decode): 5.1 → 7.4 ms a row",
        "spilled a round 0 → 300 MB",
        "the S3 store's share of the CPU 10% → 30%",
        "pillow 12.3 → 13.0",
        "commit 1a2b3c4 → 5d6e7f8",
    ]


def test_a_metric_that_regressed_alone_blames_no_stage():
    def side(loss, collate):
        run = staged(1.0, USUAL | {"collate": collate})
        run = run.model_copy(update={"samples": {"loss": [loss]}})
        return measurement(run, metrics={"loss": Metric(unit="", better="lower")})

    found = cause(side(1.0, 0.1), side(2.0, 0.3), Rules(metrics={"loss": Gate()}))
    assert found == "no single stage: throughput held"


def test_listings_that_run_side_by_side_share_their_time():
    both = {"ListFiles": [(0, 6)], "ListFiles #2": [(0, 2)]}
    assert list(shared_listing(both).values()) == [-1.5, -0.5]
    assert not any(shared_listing(both | {"ListFiles #2": [(6, 8)]}).values())


def test_fused_operators_share_a_blocks_time_as_far_as_ray_tells(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__version__="2.61.0"))
    names = ["ReadCSV", "Map(f)"]
    block = SimpleNamespace(wall_time_s=7.0, block_ser_time_s=1.0, stage_time_s=(2.0, 3.0, 1.0))
    assert block_costs(names, block) == {("read", "ReadCSV"): 2, ("preprocess", "Map(f)"): 6}
    assert block_costs(["ListFiles"], block) == {("start_up", "ListFiles"): 8}
    older = SimpleNamespace(wall_time_s=7.0, block_ser_time_s=None, stage_time_s=None)
    assert block_costs(names, older) == {("preprocess", "ReadCSV->Map(f)"): 7}
    assert block_costs(["ReadCSV", "SplitBlocks(4)"], older) == {("read", "ReadCSV"): 7}


def test_the_gaps_between_blocks_are_starting_or_scheduling():
    reads, maps = [(12, 13), (12.5, 14), (19, 20)], [(17, 18), (19.5, 21), (21.5, 22)]
    assert between_blocks(10, [[], reads, maps]) == {STARTING: 5, SCHEDULING: 1.5, FILLING: 8}
    assert between_blocks(10, [[]]) == {}


@pytest.mark.parametrize(("starved", "scheduling"), [(2, 0), (3, 1), (9, 5)])
def test_tasks_that_wait_for_the_consumer_are_not_being_scheduled(starved, scheduling):
    stages = stages_of([StageTotals(seconds={SCHEDULING: 5, FILLING: 2, STARVED: starved})])
    assert stages.start_up == ({"scheduling": scheduling} if scheduling else {})


def starting(seconds, start_up, **more):
    first = staged(seconds, USUAL | more).rounds[0]
    return Run(rounds=[first.but(stages=first.stages.but(start_up=start_up))] * 5)


def test_a_slower_start_is_named():
    before, now = (starting(1 + s, {"starting workers": s}) for s in (0.2, 0.7))
    assert cause(before, now) == "starting workers: 2 → 7 ms a row"


def test_start_up_is_not_blamed_for_being_absent_from_an_older_baseline():
    now = starting(1.4, {"starting workers": 0.5}, step=0.6)
    assert cause(starting(1.0, None), now).startswith("step: ")


@pytest.mark.parametrize(
    ("metric", "workers_s", "expected"),
    [
        ("first_batch_s", 6.0, "starting workers: 2 → 6 s"),
        ("first_batch_s", 3.0, "no single stage: throughput held"),
        ("startup_s", 2.0, "starting the trainer: 3 → 8 s"),
    ],
)
def test_a_gated_start_that_regressed_names_its_part(metric, workers_s, expected):
    def side(seconds, workers_s):
        warm_up = starting(seconds, {"starting workers": workers_s}).rounds[0]
        run = staged(1.0, USUAL).but(warm_up=warm_up, samples={metric: [seconds]})
        kind = "fit" if metric == "startup_s" else None
        return measurement(run, kind=kind, metrics={metric: Metric(unit="s", better="lower")})

    assert cause(side(3.0, 2.0), side(8.0, workers_s), Rules(metrics={metric: Gate()})) == expected


def pipeline(seconds, extract_s=0.6, **start_up):
    """Rounds of 200 rows, for which the consumer only waits."""
    costs = {"MapBatches(read)": 0.04, "MapBatches(extract)": extract_s}
    stages = Stages(preprocess=costs, start_up=start_up, starved=seconds)
    return measurement(Run(rounds=[Round(rows=200, seconds=seconds, stages=stages)] * 5))


@pytest.mark.parametrize(
    ("now", "cause"),
    [
        (pipeline(0.66, scheduling=0.06), "MapBatches(extract): 2.0 → 1.0 tasks at once"),
        (pipeline(0.9, scheduling=0.3), "MapBatches(extract): 2.0 → 1.0 tasks at once"),
        (pipeline(0.6, scheduling=0.3), "scheduling: "),
        (pipeline(0.6, extract_s=1.2, scheduling=0.001), "MapBatches(extract): 3 → 6 ms a row"),
    ],
)
def test_a_stage_that_lost_its_parallelism_is_told_from_gaps_and_from_a_slower_one(now, cause):
    assert result_of(pipeline(0.301, scheduling=0.001), now).cause.startswith(cause)


def test_planning_is_no_new_stage_for_a_baseline_that_counts_it_as_starting():
    before = pipeline(1.3, **{"starting workers": 1.0})
    now = pipeline(1.6, extract_s=1.2, planning=0.9, **{"starting workers": 0.1})
    assert result_of(before, now).cause.startswith("MapBatches(extract)")
