"""From stacks to the function that is named. `test_profiles.py` has real profiles."""

import pytest
from builders import measurement, result_of, run

from pytest_raytrain.explain.hot_spots import Side, grown, largest
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.judging.judged import wants_profile
from pytest_raytrain.judging.reuse import compared
from pytest_raytrain.model.accepting import Acceptance
from pytest_raytrain.model.measurement import Machine
from pytest_raytrain.model.profile import Line, Profile, Stack
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.process.stacks.samples import Call, sample_of
from pytest_raytrain.report import html
from pytest_raytrain.report.html import flame_graph

SPANS = 6


def stack(path, threads, source="work()", line=1, role="works", stage="", swing=0.0):
    lines = [Line(file="a.py", line=line, function=name, source=source) for name in path.split()]
    seconds = [threads * (1 + swing * (-1) ** span) for span in range(SPANS)]
    return Stack(lines=lines, library="", stage=stage, role=role, seconds=seconds)


def profile(stacks):
    return Profile(spans=[1.0] * SPANS, stacks=stacks)


def named(before, now, stage=None):
    """A row takes a quarter longer."""
    found = grown(Side(profile(before), 1.0), Side(profile(now), 1.25), stage)
    return [spot.function for spot in found]


def test_a_small_function_that_grew_is_named_with_its_new_line():
    before = [stack("main big", 0.9), stack("main small", 0.1)]
    now = [stack("main big", 0.72), stack("main small", 0.08, line=8)]
    now.append(stack("main small", 0.2, "sharpen()", line=7))
    (spot,) = grown(Side(profile(before), 1.0), Side(profile(now), 1.25), None)
    assert (spot.function, spot.line, spot.source) == ("small", 7, "sharpen()")
    assert (spot.baseline, spot.s_per_row) == pytest.approx((0.1, 0.35))


def test_the_line_that_grew_beats_a_larger_one_that_moved():
    before = [stack("f", 0.9, "big()", 1), stack("f", 0.1, "small()", 2)]
    now = [stack("f", 0.72, "big()", 11), stack("f", 0.28, "small()", 12)]
    (spot,) = grown(Side(profile(before), 1.0), Side(profile(now), 1.25), None)
    assert spot.line == 12


def test_a_slowdown_outside_the_users_code_names_nothing():
    assert named([stack("decode", 1.5)], [stack("decode", 1.2)], "ReadParquet") == []


def test_work_that_is_all_slower_alike_names_nothing():
    both = [stack("main a", 0.5, stage="step"), stack("main b", 0.5, stage="step")]
    assert named(both, both, "step") == []


@pytest.mark.parametrize(
    ("stage", "names"), [("Map(decode)", ["decode"]), ("format", []), (None, [])]
)
def test_a_function_that_always_runs_is_named_only_with_its_stage(stage, names):
    assert named([stack("decode", 2.0)], [stack("decode", 2.0)], stage) == names


def test_one_that_only_waits_for_a_core_is_not_named_beside_the_culprit():
    before = [stack("decode", 1.7), stack("collate", 0.1)]
    assert named(before, [stack("decode", 1.7), stack("collate", 0.4)]) == ["collate"]


def test_a_renamed_function_is_no_new_cost():
    before = [stack("main old", 0.5), stack("main other", 0.5)]
    assert named(before, [stack("main new", 0.4), stack("main other", 0.6)]) == ["other"]


def test_a_gain_within_the_swing_names_nothing():
    before = [stack("main a", 0.5, swing=0.6), stack("main b", 0.5, swing=-0.6)]
    assert named(before, [stack("main a", 0.6, swing=0.6), stack("main b", 0.4, swing=-0.6)]) == []


@pytest.mark.parametrize(
    ("role", "in_task", "names"),
    [("awaits", 0.6, ["task"]), ("awaits", 0.4, ["main"]), ("idles", 0.4, [])],
)
def test_who_waits_is_named_only_if_no_one_else_is(role, in_task, names):
    before = [stack("main", 0.5, role=role), stack("task", 0.5)]
    assert named(before, [stack("main", 0.6, role=role), stack("task", in_task)]) == names


def test_alone_a_profile_shows_the_slowed_stage_only():
    stacks = [stack("decode", 1.5), stack("Model.__call__ Model.embed", 0.3)]
    stacks += [stack("train", 0.2, stage="step"), stack("train", 0.7, role="idles", stage="step")]
    for stage, expected in {
        "MapBatches(Model)": [("Model.embed", 0.3)],
        "step": [("train", 0.2)],
        "ReadParquet": [],
        None: [("decode", 1.5)],
    }.items():
        found = largest(Side(profile(stacks), 1.0), stage)
        assert [(one.function, round(one.s_per_row, 3)) for one in found] == expected


LIB = "/usr/lib/python3.11/site-packages"
PLACES = {
    "loop": f"{LIB}/pytest_raytrain/measure/loop.py",
    "events": f"{LIB}/pytest_raytrain/measure/events.py",
    "suite": f"{LIB}/pytest_raytrain/workloads/loaders.py",
    "data": f"{LIB}/ray/data/iterator.py",
    "batching": f"{LIB}/ray/data/_internal/block_batching/util.py",
    "get": f"{LIB}/ray/_private/worker.py",
    "Thread.run": "/usr/lib/python3.11/threading.py",
    "pil": f"{LIB}/PIL/Image.py",
}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("test loop job pil", ("job", "step", "works")),
        ("test loop events data", None),
        ("test loop job data", ("job", "step", "idles")),
        ("test loop events rows", ("rows", "loader", "works")),
        ("test loop job get", ("job", "step", "awaits")),
        ("Thread.run heartbeat", ("heartbeat", "", "idles")),
        ("Thread.run batching collate", ("collate", "collate", "works")),
        ("data suite pil", ("suite", "", "works")),
        ("get", None),
    ],
)
def test_a_stack_is_read(names, expected):
    calls = [Call(PLACES.get(name, "/app/a.py"), 1, name) for name in ["start", *names.split()]]
    one = sample_of(calls)
    assert (one and (" ".join(c.function for c in one.calls), one.stage, one.role)) == expected


@pytest.fixture
def slower():
    return result_of(measurement(run(1.0)), measurement(run(1.25)))


BEFORE = profile([stack("main big", 0.9), stack("main <small>", 0.1)])
NOW = profile([stack("main big", 0.72), stack("main <small>", 0.28)])


@pytest.mark.parametrize(
    ("now", "rules", "unasked"),
    [
        (run(1.25), Rules(), True),
        (run(1.25), Rules(purpose="save"), False),
        (run(1.25), Rules(accept=Acceptance.from_option("t=30%")), False),
        (run(2.0), Rules(accept=Acceptance.from_option("t=30%")), True),
        (run(1.0), Rules(), False),
        (run(1.25, rows=7), Rules(), False),
    ],
    ids=["a-drop", "a-save", "accepted", "beyond-the-accepted", "no-drop", "changed"],
)
def test_only_a_failed_drop_in_throughput_is_profiled_unasked(now, rules, unasked):
    now = measurement(now)
    comparison = compare(measurement(run(1.0)), now, rules)
    wanted = [wants_profile(now, comparison, rules, when) for when in ("never", "auto", "always")]
    assert wanted == [False, unasked, True]


def test_the_flame_graph_colours_what_grew(slower):
    before, blank = slower.baseline.measurement, slower.having(profile=NOW)
    result = result_of(before, slower.measurement, blank=blank, profile_before=BEFORE)
    boxes = {box.name: box for box in flame_graph.boxes(result)}
    assert {
        name: (box.depth, round(box.width, 2), round(box.heat, 2)) for name, box in boxes.items()
    } == {
        "main": (0, 1.0, 0.0),
        "<small>": (1, 0.28, 1.0),
        "big": (1, 0.72, 0.0),
    }
    assert boxes["big"].left == pytest.approx(0.28)
    assert "&lt;small&gt;</div>" in html.render([result], True)


def test_two_result_files_with_profiles_name_the_function(slower):
    place = {"machine": Machine(name="one")}
    before = result_of(None, measurement(run(1.0))).having(profile=BEFORE, **place)
    result = compared([before], slower.having(profile=NOW, **place), "before.json")
    assert "a.py:1 in <small>: +" in result.failure
