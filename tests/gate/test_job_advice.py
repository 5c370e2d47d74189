"""From when a job's blocks were made to its critical path, its fixed cost and what to change."""

import pytest
from builders import measurement, result_of

from pytest_raytrain.measure.round_stages import stages_of
from pytest_raytrain.model.critical_path import TimedOperator, phases_of
from pytest_raytrain.model.executions import Execution
from pytest_raytrain.model.explanation import Settings
from pytest_raytrain.model.measurement import Operator, Round, Run
from pytest_raytrain.model.stage_seconds import PLANNING, Stage, StageTotals
from pytest_raytrain.ray_compat.datasets.operators import operator_kind
from pytest_raytrain.report.arguments import arguments
from pytest_raytrain.report.explanation import labelled_lines
from pytest_raytrain.report.stage_lines import with_line

ROWS = 1600


def timed(name, *spans, after=()):
    is_listing = name.startswith("ListFiles")
    return TimedOperator(stages=(name,), spans=spans, inputs=after, is_listing=is_listing)


def with_inputs(operator):
    return [operator, *(found for feeding in operator.inputs for found in with_inputs(feeding))]


def job(last, **fields_by_stage):
    """It is planned until its first block begins. By default an operator runs one task at once."""
    operators = with_inputs(last)
    seconds, records = {PLANNING: min(operator.began for operator in operators)}, []
    for operator in operators:
        (name,) = operator.stages
        seconds[Stage(operator_kind(name), name)] = sum(end - at for at, end in operator.spans)
        fields = {"cpu_s": 0.0, "blocks": 100.0, "used_blocks": 100.0, "tasks": 100.0}
        fields |= {"most_tasks": 1.0, "num_cpus": 1.0, "free_cpus": 8.0}
        records.append(Operator(stages=[name], **fields | fields_by_stage.get(name, {})))
    stages = stages_of([StageTotals(seconds=seconds, phases=phases_of([last]))])
    round_ = Round(rows=ROWS, seconds=float(last.ended), stages=stages.but(operators=records))
    return result_of(None, measurement(Run(rounds=[round_]), kind="job"))


def seconds_after(result):
    """Returns the job's predicted seconds, and the next limit, for each change."""
    return {
        (it.stage, it.count): (round(ROWS / it.rows_per_s, 1), it.next_bottleneck)
        for it in result.explanation.predictions
    }


def words(result):
    return dict(labelled_lines(result))


def join_of_two_listings():
    orders = timed("Map", (6, 9), after=[timed("ListFiles", (1, 6))])
    customers = timed("Read #2", (5.5, 6), after=[timed("ListFiles #2", (1, 5.5))])
    return timed("Join", (9, 10), after=[orders, customers])


def test_each_moment_counts_for_one_phase():
    phases = phases_of([join_of_two_listings()])
    assert {key.stages[0]: totals.seconds for key, totals in phases.items()} == {
        "ListFiles": 5,
        "Map": 3,
        "Join": 1,
        "ListFiles #2": 0,
        "Read #2": 0,
    }


def test_operators_that_stream_are_one_phase_and_a_listing_holds_up_only_their_start():
    read = timed("Read", (2, 3), (4, 5), after=[timed("ListFiles", (0, 2), (2, 3))])
    phases = phases_of([timed("Map", (3, 6), (6, 9), after=[read])])
    assert {key.stages: totals.seconds for key, totals in phases.items()} == {
        ("Read", "Map"): 7,
        ("ListFiles",): 2,
    }


def test_a_branch_gains_only_until_the_other_one_holds_the_job():
    result = job(join_of_two_listings())
    after = seconds_after(result)
    assert after["ListFiles", None] == (7.0, "ListFiles #2")
    assert after["Join", None][0] == 9.0
    assert ("ListFiles #2", None) not in after
    assert words(result)["limit"].startswith("ListFiles takes 5 s,")
    assert "ListFiles #2 runs beside it and ends 3 s sooner" in words(result)["limit"]


def test_the_phases_around_a_sort_add_up():
    sort = timed("Sort", (7, 8), after=[timed("Before", (1, 7))])
    result = job(timed("After", (8, 12), after=[sort]))
    after = seconds_after(result)
    assert (result.explanation.bottleneck, result.explanation.busy) == ("Before", 1.0)
    assert (after["Before", None], after["After", None]) == ((6.0, "After"), (8.0, "Before"))
    assert after["Before", 2] == (9.0, "After")


def test_a_jobs_fixed_seconds_are_apart_from_its_cost_a_row():
    result = job(timed("Map", (5, 13), after=[timed("ListFiles", (1, 5))]))
    assert words(result)["scaling"] == (
        "It takes 5 s whatever its input, and 5 ms a row. "
        "100 times the input would run at 199 rows/s."
    )


def test_a_shorter_phase_may_or_may_not_grow_with_the_input():
    scaling = job(timed("Reduce", (9, 13), after=[timed("Map", (1, 9))])).explanation.scaling
    assert (round(scaling.least_rows_per_s), round(scaling.most_rows_per_s)) == (133, 199)


POOL = {"most_tasks": 2.0, "size": 2.0, "fixed_pool": True, "rows_in": float(ROWS)}


@pytest.mark.parametrize(
    ("fields", "reason", "change"),
    [
        (POOL | {"tasks": 1.0, "blocks_in": 16.0}, "blocks", "batch_size=200"),
        (POOL | {"tasks": 1.0, "blocks_in": 1.0}, "blocks", "repartition(8) before it"),
        (
            POOL | {"most_tasks": 1.0, "size": 1.0},
            "parallelism",
            "compute=ActorPoolStrategy(size=2)",
        ),
        ({"size": 1.0}, "parallelism", "compute=TaskPoolStrategy(size=2)"),
        ({"size": 4.0, "free_cpus": 1.0}, "parallelism", "num_cpus=0.5"),
    ],
)
def test_the_advice_names_the_argument_that_holds_the_workers_back(fields, reason, change):
    result = job(timed("MapBatches(f)", (4, 12)), **{"MapBatches(f)": fields})
    assert result.explanation.reason == reason
    assert words(result)["limit"].endswith(f"Try {change}.")
    assert seconds_after(result)["MapBatches(f)", 2][0] == pytest.approx(8, abs=0.6)


@pytest.mark.parametrize(("blocks", "least"), [(16.0, 400), (1.0, 200)])
def test_a_larger_input_surely_has_more_tasks_only_where_a_batch_joins_blocks(blocks, least):
    result = job(timed("Map", (4, 12)), Map=POOL | {"tasks": 1.0, "blocks_in": blocks})
    scaling = result.explanation.scaling
    rates = (scaling.least_rows_per_s, scaling.most_rows_per_s)
    assert rates == pytest.approx((least, 400), rel=0.03)


def test_a_larger_pool_shares_rays_cpus_with_the_other_operators():
    write = timed("Write", (2, 4), (5, 7), (8, 9), after=[timed("Map", (1, 9))])
    result = job(write, Map={"size": 1.0, "free_cpus": 2.0}, Write={"free_cpus": 2.0})
    assert result.explanation.settings == Settings(size=2)
    # Both need 13 seconds of two CPUs, after a second of planning.
    assert seconds_after(result)["Map", 2][0] == pytest.approx(7.5, abs=0.2)


def test_a_read_has_arguments_of_its_own_and_a_shuffle_none():
    settings = Settings(size=2, blocks=8)
    assert arguments("ReadCSV", "task", settings) == "concurrency=2 and override_num_blocks=8"
    assert arguments("SortShuffleMap(partitions=2)", "task", settings) == ""


def test_a_stage_is_called_by_the_line_that_added_it():
    lines = {"ListFiles": "a.py:3", "ListFiles #2": "a.py:5", "Join(parts=2)": "a.py:6"}
    executions = [Execution(seconds=1.0, stage_lines=lines | {"Map": "a.py:4", "Map #2": "a.py:4"})]
    limit = words(job(join_of_two_listings()).having(executions=executions))["limit"]
    assert limit.startswith("ListFiles at a.py:3 takes")
    assert "The branch of ListFiles at a.py:5 runs" in limit
    names = [with_line(stage, executions) for stage in ("Join(parts=2)", "Map #2", "step")]
    assert names == ["Join at a.py:6", "Map #2 at a.py:4", "step"]


@pytest.mark.parametrize(("free_cpus", "seconds"), [(2.0, 8.0), (3.0, 5.0)])
def test_tasks_of_a_whole_cpu_cannot_use_what_a_wider_stage_leaves_of_one(free_cpus, seconds):
    read = timed("Read", (1, 2.5), (4, 6))
    write = timed("Write", (2, 3.5), (7, 9), after=[timed("Map", (1.5, 8.9), after=[read])])
    cpus = {"free_cpus": free_cpus}
    result = job(write, Read=cpus, Write=cpus, Map=cpus | {"size": 1.0, "num_cpus": 0.25})
    assert seconds_after(result)["Map", 2][0] == pytest.approx(seconds, abs=0.2)
