"""From a round's stages to its limit and the predictions. A round is 100 rows in one second."""

import pytest
from builders import measurement, reading, result_of
from hypothesis import given
from hypothesis import strategies as st

from pytest_raytrain.explain.explanation import explain
from pytest_raytrain.model.measurement import Operator, Round, Run, Stages
from pytest_raytrain.report.explanation import labelled_lines


def operator(*stages, tasks=2, **fields):
    usual = {"cpu_s": 0.0, "blocks": 10.0, "used_blocks": 10.0, "num_cpus": 1.0, "free_cpus": 2.0}
    return Operator(stages=list(stages), most_tasks=float(tasks), **usual | fields)


def pool(stage, size=1, **fields):
    return operator(stage, tasks=size, fixed_pool=True, num_cpus=0.25, **fields)


def side(own=None, warm_up=None, **stages):
    machine = None if own is None else reading(own=own)
    found = Round(
        rows=100, seconds=1.0, machine=machine, stages=Stages(**stages) if stages else None
    )
    return measurement(Run(rounds=[found], warm_up=warm_up), work={"step_s": 1})


def explained(**fields):
    return explain(side(**fields)).explanation


def rates(found):
    return {(it.stage, it.count): round(it.rows_per_s) for it in found.predictions}


SLOW_MAP = {
    "read": {"Read": 0.2},
    "preprocess": {"Map": 1.8},
    "consumer": {"step": 0.4},
    "operators": [operator("Read", "Map")],
}


@pytest.mark.parametrize(
    ("fields", "bound"),
    [
        ({"read": {"R": 1.2}, "preprocess": {"M": 0.6}, "starved": 0.9}, "reading"),
        ({"read": {"R": 0.5}, "preprocess": {"M": 1.3}, "starved": 0.9}, "preprocessing"),
        ({"read": {"R": 1.2}, "consumer": {"step": 0.95}}, "consumer"),
        ({"read": {"R": 1.2}, "consumer": {"step": 0.52}, "starved": 0.48}, "reading"),
        ({"start_up": {"S": 0.6}, "preprocess": {"M": 0.8}, "starved": 0.9}, "start-up"),
        ({"start_up": {"S": 0.4}, "read": {"R": 0.6}, "starved": 0.9}, "reading"),
        # A loader other than Ray Data shows only whether the machine computed meanwhile.
        ({"starved": 0.9, "own": 1.9}, "preprocessing"),
        ({"starved": 0.9, "own": 0.1}, "reading"),
        ({}, "consumer"),
    ],
)
def test_what_bound_a_round(fields, bound):
    assert explain(side(**fields)).bound == bound


def test_a_slow_map_is_named_with_what_would_follow_it():
    found = explained(**SLOW_MAP)
    assert (found.bottleneck, found.reason, found.count) == ("Map", "parallelism", 2)
    assert found.starved == pytest.approx(0.6)
    assert rates(found) == {
        ("Map", None): 250,
        ("Map", 4): 200,
        ("Read", None): 111,
        ("step", None): 100,
    }
    assert [it.next_bottleneck for it in found.predictions[:2]] == ["step", "Map"]
    assert found.gains["Map"] == pytest.approx(1.5)
    assert found.consumers_fed == pytest.approx(0.4 / 0.9)


def test_where_the_cores_are_full_more_tasks_gain_nothing():
    found = explained(**SLOW_MAP | {"operators": [operator("Read", "Map", cpu_s=1.9)]}, own=2.0)
    assert (found.bottleneck, found.reason, rates(found)["Map", 4]) == ("Map", "cores", 100)
    assert found.cpu_s_per_row == pytest.approx(0.02)
    assert found.cores_needed == pytest.approx(2 * 0.9 / 0.4)


def test_a_step_that_starves_is_not_the_limit_although_it_computes_most():
    found = explained(
        preprocess={"A": 0.6, "B": 0.65},
        consumer={"step": 0.7},
        consumer_cpu={"step": 0.7},
        operators=[operator("A", cpu_s=0.6), operator("B", cpu_s=0.65)],
        own=2.0,
    )
    assert (found.bottleneck, found.reason) == ("B", "cores")


def test_tasks_that_nothing_caps_are_not_too_few():
    uncapped = operator("Map", num_cpus=0.0).but(most_tasks=None)
    assert explained(preprocess={"Map": 3.0}, operators=[uncapped]).reason == "cost"


def test_short_tasks_are_held_by_the_scheduling_and_promise_no_rate_without_their_cost():
    found = explained(
        preprocess={"Map": 0.8},
        consumer={"step": 0.3},
        operators=[operator("Map", submitted_s=2.0)],
    )
    assert (found.reason, rates(found)) == ("scheduling", {("Map", 4): 200, ("step", None): 100})


def test_rounds_that_end_in_the_midst_of_a_block_do_not_flatter_the_producer():
    fields = {
        "preprocess": {"Map": 0.75},
        "consumer": {"step": 1.0},
        "operators": [operator("Map")],
    }
    found = explained(**fields, rows_delivered=75.0, rows_drawn=100.0)
    assert rates(found)["step", None] == 200
    assert explained(**fields, rows_drawn=100.0).predictions == []


def test_a_second_task_waits_for_the_scheduling_where_a_lone_one_did_not():
    lone = operator("Map", tasks=1, submitted_s=1.0).but(tasks=2.0)
    assert rates(explained(preprocess={"Map": 1.0}, operators=[lone]))["Map", 2] == 154


@pytest.mark.parametrize(("blocks", "is_predicted"), [(100.0, True), (4.0, False)])
def test_a_job_of_few_long_tasks_is_promised_nothing(blocks, is_predicted):
    few = operator("Map", blocks=blocks, used_blocks=blocks)
    found = explained(preprocess={"Map": 1.9}, start_up={"planning": 0.01}, operators=[few])
    assert (("Map", 4) in rates(found)) == is_predicted


def test_a_lone_task_whose_subprocess_fills_the_cores_is_the_limit():
    read, slow = operator("Read", cpu_s=0.01), operator("Map", cpu_s=0.001).but(tasks=1.0)
    fields = {"read": {"Read": 0.02}, "preprocess": {"Map": 0.9}, "start_up": {"planning": 0.01}}
    found = explained(**fields, operators=[read, slow], own=2.0)
    assert (found.bottleneck, found.reason, found.count) == ("Map", "cores", 1)


def test_an_operator_that_runs_ahead_is_not_the_limit():
    found = explained(
        read={"Read": 2.0},
        preprocess={"Model": 0.98},
        operators=[operator("Read", blocks=40.0), pool("Model")],
    )
    assert (found.bottleneck, found.workers, found.starved) == ("Model", "actor", None)
    assert rates(found)["Model", 2] == 200
    assert rates(found)["Model", None] == 400


def test_a_read_that_waits_is_the_stores_and_is_promised_nothing_for_more_tasks():
    found = explained(**SLOW_MAP | {"read": {"Read": 1.8}, "preprocess": {"Map": 0.2}})
    assert (found.bottleneck, found.reason) == ("Read", "store")
    assert [it.count for it in found.predictions if it.stage == "Read"] == [None]


@pytest.mark.parametrize(("cpu_s", "promised"), [(0.0, 200), (0.95, None)])
def test_more_threads_are_promised_only_to_a_collate_that_waits(cpu_s, promised):
    found = explained(consumer={"collate": 1.0, "step": 0.3}, consumer_cpu={"collate": cpu_s})
    assert (found.bottleneck, rates(found).get(("collate", 2))) == ("collate", promised)
    assert found.starved == pytest.approx(0.7)


def test_a_loader_that_may_work_during_the_step_gives_only_what_holds_either_way():
    assert rates(explained(consumer={"step": 0.6}, starved=0.4)) == {("loader", None): 167}


@pytest.mark.parametrize(("held_s", "reason"), [(0.9, "backpressure"), (0.0, "unclear")])
def test_where_nothing_is_full_nothing_is_predicted(held_s, reason):
    found = explained(preprocess={"Map": 0.7}, operators=[operator("Map", backpressure_s=held_s)])
    assert (found.bottleneck, found.reason, found.predictions) == ("Map", reason, [])


def test_a_producer_that_only_worked_in_the_warm_up_leaves_the_next_limit_unknown():
    warm_up = Round(rows=1, seconds=1.0, stages=Stages(read={"Read": 1.0}))
    fields = {"consumer": {"step": 1.0, "collate": 0.5}}
    assert rates(explained(**fields))["step", None] == 200
    found = explained(**fields, warm_up=warm_up)
    assert (found.predictions, found.consumers_fed) == ([], None)


def test_a_start_is_paid_whatever_else_gets_faster():
    found = explained(
        start_up={"starting workers": 0.25}, preprocess={"M": 0.75}, operators=[pool("M")]
    )
    assert (rates(found)["M", 2], rates(found)["starting workers", None]) == (160, 133)


def test_the_words_mark_each_prediction_and_say_what_to_change():
    lines = list(labelled_lines(result_of(None, side(**SLOW_MAP, own=0.1))))
    assert [label for label, _ in lines] == ["limit", "starved", "CPU", *["predicted"] * 5]
    text = "\n".join(text for _, text in lines)
    assert "Map takes 18 ms a row on 2 tasks" in text
    assert (
        "(+100%) if Map had 4 tasks, at half the num_cpus (also for Read); it is then still the"
        in text
    )
    assert "Under 5% more if step cost nothing." in text


SECONDS = st.floats(0, 3) | st.just(0.0)


@given(st.lists(SECONDS, min_size=11, max_size=11), st.booleans())
def test_any_stages_give_an_explanation_and_no_prediction_of_a_loss(seconds, is_pool):
    read, map_, step, collate, outside, start, gaps, cpu_s, used, own, starved = seconds
    now = side(
        read={"Read": read},
        preprocess={"Map": map_},
        consumer={"step": step, "collate": collate, "outside the loop": outside},
        start_up={"planning": start, "scheduling": gaps},
        consumer_cpu={"step": cpu_s, "collate": cpu_s},
        operators=[operator("Read", "Map", cpu_s=cpu_s, used_blocks=used, fixed_pool=is_pool)],
        starved=starved,
        own=own,
    )
    result = result_of(None, now)
    assert type(result).model_validate_json(result.model_dump_json()) == result
    assert all(100 - 1e-6 <= it.rows_per_s <= 500 + 1e-6 for it in result.explanation.predictions)
    assert next(labelled_lines(result))[0] == "limit"
