"""`throughput.stream` on simulated pipelines, in virtual time."""

import itertools
import math
import random
import re
import threading

import pytest
from builders import Nowhere, WithoutPytest, measurement, run

from pytest_raytrain import Gate, RaytrainError, Throughput
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.measure.streams import timing as stream
from pytest_raytrain.measure.streams.steadiness import unsettled
from pytest_raytrain.model.measurement import PASS, STREAM, Round
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.model.stage_seconds import Backlog
from pytest_raytrain.ray_compat.datasets.timings import RayDataTimings
from pytest_raytrain.report.verdict import advice


class World:
    """A clock, pipelines that run on it, and a folder of baselines."""

    def __init__(self, folder):
        self.now, self.folder, self.closed = 0.0, folder, 0

    def sleep(self, seconds):
        self.now += seconds

    def pipeline(self, rate=200, block=100, batch=32, start=3.0, **more):
        return lambda: self._batches(rate, block, batch, start, **more)

    def _batches(self, rate, block, batch, start, *, buffers=False, tasks=1, most=None, rows=None):
        """With `buffers` it makes blocks during its start too. It hands over `most` rows/s."""
        began, chance = self.now, random.Random(0)
        try:
            for drawn in itertools.count(batch, batch):
                if rows and drawn > rows:
                    return
                made_s = math.ceil(drawn / block / tasks) * block * tasks / rate
                ready = max(start, made_s) if buffers else start + made_s
                self.now = max(self.now, began + ready + chance.uniform(0, 0.02))
                self.now += batch / most if most else 1e-4
                yield range(batch)
        finally:
            self.closed += 1

    def threaded(self, make):
        """The pipeline with a thread of its own, as one that works ahead has."""

        def batches():
            done = threading.Event()
            threading.Thread(target=done.wait).start()
            try:
                yield from make()
            finally:
                done.set()

        return batches

    def measure(self, make, step_s=0, *, setup=None, harness=(), **rules):
        harness = Harness(**{"timeout_s": 60, **dict(harness)}, location=Nowhere())
        test = WithoutPytest(self.folder, harness, Rules(**rules))
        Throughput(test.measuring).stream(make, step_s, len, setup=setup)
        return test.result()


@pytest.fixture
def world(monkeypatch, tmp_path):
    world = World(tmp_path)
    for name in ("monotonic", "time_after_gpu"):
        monkeypatch.setattr(stream, name, lambda: world.now)
    monkeypatch.setattr(stream.time, "sleep", world.sleep)
    return world


@pytest.mark.parametrize("buffers", [False, True])
@pytest.mark.parametrize("start", [0, 3, 20])
@pytest.mark.parametrize(("block", "tasks"), [(10, 1), (128, 2), (1000, 1)])
@pytest.mark.parametrize("batch", [4, 32, 256])
def test_a_pipeline_of_200_rows_a_second_reads_as_200(world, batch, block, tasks, start, buffers):
    make = world.pipeline(200, block, batch, start, buffers=buffers, tasks=tasks)
    assert world.measure(make).rows_per_s == pytest.approx(200, rel=0.05)


@pytest.mark.parametrize("block", [10, 128, 1000])
@pytest.mark.parametrize("consumer", [100, 190, 220, 260, 1000])
def test_a_step_hides_no_slower_producer_behind_its_buffer(world, consumer, block):
    make = world.threaded(world.pipeline(200, block, 20, 10, buffers=True))
    result = world.measure(make, 20 / consumer)
    assert result.rows_per_s == pytest.approx(min(200, consumer), rel=0.05)


@pytest.mark.parametrize("most", [300, 400, 1000])
def test_rounds_that_drained_a_buffer_belong_to_the_warm_up(world, most):
    result = world.measure(world.pipeline(200, 10, 10, 6, buffers=True, most=most), purpose="save")
    assert (result.rounds, result.rows_per_s) == (10, pytest.approx(200, rel=0.03))
    (only,) = result.measurement.runs
    assert only.warm_up.rows / only.warm_up.seconds == pytest.approx(200, rel=0.1)


def test_a_pipeline_that_slows_down_keeps_its_early_rounds(world):
    def slowing():
        for number in itertools.count():
            world.sleep(0.01 if number < 400 else 0.02)
            yield range(2)

    rounds = world.measure(slowing, purpose="save").measurement.runs[0].rounds
    assert [round(one.rows / one.seconds, -1) for one in (rounds[0], rounds[-1])] == [200, 100]


def test_a_slow_spell_costs_none_of_the_rounds_before_it(world):
    def uneven():
        world.sleep(2)
        while True:
            world.sleep(0.02 if 6 < world.now < 8.5 else 0.01)
            yield range(2)

    (only,) = world.measure(uneven, min_rounds=10).measurement.runs
    assert only.warm_up.seconds == pytest.approx(4, abs=0.1)


def test_it_iterates_once_and_closes_what_it_began(world):
    calls = []
    held = world.pipeline()()
    result = world.measure(lambda: calls.append("make") or held, setup=lambda: calls.append("set"))
    assert (calls, world.closed, result.rounds) == (["set", "make"], 1, 5)
    assert result.measurement.kind == STREAM


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [({}, "ok"), ({"start": 9}, "ok"), ({"rate": 150}, "regressed"), ({"rate": 300}, "improved")],
)
def test_the_rate_is_judged_without_the_start(world, changes, verdict):
    assert world.measure(world.pipeline(), purpose="save").saved
    assert world.measure(world.pipeline(**changes)).verdict == verdict


def test_the_start_is_a_metric_that_can_be_gated(world):
    saved = world.measure(world.pipeline(start=2.5), purpose="save")
    assert saved.metrics["first_batch_s"].value == pytest.approx(3, abs=0.03)
    gated = {"metrics": {"first_batch_s": Gate()}}
    assert world.measure(world.pipeline(start=2.5), **gated).verdict == "ok"
    assert "first_batch_s went from 3" in world.measure(world.pipeline(start=8), **gated).failure


def test_a_worker_that_starts_late_in_the_warm_up_lengthens_no_round(world):
    def late():
        for number in itertools.count():
            world.sleep(8 if number == 3 else 0.1)
            yield range(20)

    result = world.measure(late)
    assert (result.rows_per_s, result.seconds < 6) == (pytest.approx(200), True)


@pytest.mark.parametrize("making_s", [None, 0.5, 120])
def test_a_slow_start_is_paid_once(world, monkeypatch, making_s):
    monkeypatch.setattr(RayDataTimings, "seconds_making_rows", lambda _: making_s)
    result = world.measure(world.pipeline(block=10, batch=10, start=120), purpose="save")
    assert (result.rounds, result.rows_per_s) == (10, pytest.approx(200, rel=0.02))
    assert world.now < 145


@pytest.mark.parametrize(("joins", "rate", "ends_by"), [(True, 400, 200), (False, 200, 175)])
def test_the_warm_up_waits_for_a_growing_pool_but_not_forever(
    world, monkeypatch, joins, rate, ends_by
):
    def actors():
        return 2 if joins and world.now > 120 else 1

    def pool():
        world.sleep(60)
        while True:
            world.sleep(0.05 / actors())
            yield range(10)

    def backlogs(_):
        return {"model": Backlog(0, int(world.now), False, actors(), 2 - actors())}

    monkeypatch.setattr(RayDataTimings, "seconds_making_rows", lambda _: 60)
    monkeypatch.setattr(RayDataTimings, "backlogs", backlogs)
    assert world.measure(pool, purpose="save").rows_per_s == pytest.approx(rate, rel=0.01)
    assert world.now < ends_by


def rounds_of_tasks(world, monkeypatch, at_work, state, **harness):
    """Each task at work makes 100 rows/s. `state` gives the other fields of their backlog."""
    working_s = [0.0]

    def batches():
        world.sleep(2)
        while True:
            world.sleep(0.1 / at_work())
            working_s[0] += 0.1
            yield range(10)

    def backlogs(_):
        return {"map": Backlog(0, int(working_s[0]), False, working_s=working_s[0], **state())}

    monkeypatch.setattr(RayDataTimings, "seconds_making_rows", lambda _: 2)
    monkeypatch.setattr(RayDataTimings, "backlogs", backlogs)
    return world.measure(batches, harness=harness)


def tasks_of(world, at_once, *, oldest):
    """Ten tasks are submitted a second. `oldest` has given no block, unless it is None."""
    submitted = at_once + int(10 * world.now)
    overtaking = range(0) if oldest is None else range(oldest + 1, submitted - 1)
    return {"running_tasks": at_once, "submitted": submitted, "overtaking": overtaking}


@pytest.mark.parametrize(("cpus", "ready_at"), [(2, 7), (8, 15), (32, 40)])
@pytest.mark.parametrize("limits_at", [0, 12])
def test_an_even_rate_does_not_count_while_other_workers_start(
    world, monkeypatch, cpus, ready_at, limits_at
):
    def at_work():
        return cpus if world.now > limits_at + ready_at else 1

    def state():
        if world.now < limits_at:
            return tasks_of(world, 1, oldest=None) | {"awaits_limits": True}
        return tasks_of(world, cpus, oldest=None if at_work() == cpus else 10 * limits_at)

    result = rounds_of_tasks(world, monkeypatch, at_work, state)
    assert (result.rounds, result.rows_per_s) == (5, pytest.approx(100 * cpus, rel=0.01))
    assert world.now < limits_at + ready_at + 8


def test_rounds_with_fewer_tasks_at_work_belong_to_the_warm_up(world, monkeypatch):
    result = rounds_of_tasks(world, monkeypatch, lambda: min(16, 1 + int(world.now)), dict)
    assert result.rows_per_s == pytest.approx(1600, rel=0.05)


def test_slow_first_rounds_count_if_as_many_tasks_were_at_work(world):
    def speeding_up():
        while True:
            world.sleep(0.02 if world.now < 3 else 0.01)
            yield range(2)

    rounds = world.measure(speeding_up).measurement.runs[0].rounds
    assert [round(round_.rows / round_.seconds, -1) for round_ in rounds[::4]] == [100, 200]


def test_long_tasks_that_are_always_overtaken_are_waited_for_once(world, monkeypatch):
    def state():
        return tasks_of(world, 8, oldest=int(10 * (world.now - 3)))

    assert rounds_of_tasks(world, monkeypatch, lambda: 8, state).rounds == 5
    assert world.now < 15


def test_a_task_that_never_starts_is_not_waited_for_beyond_the_timeout(world, monkeypatch):
    def state():
        return tasks_of(world, 2, oldest=0)

    result = rounds_of_tasks(world, monkeypatch, lambda: 1, state, timeout_s=30)
    assert (result.rows_per_s, 30 < world.now < 45) == (pytest.approx(100), True)
    assert rounds_of_tasks(world, monkeypatch, lambda: 1, state, once=True).rounds == 1


def test_noise_seldom_lengthens_the_warm_up_and_never_by_much(world, monkeypatch):
    chance, seconds = random.Random(0), []
    for _ in range(40):
        levels, world.now = [chance.lognormvariate(0, 0.15) for _ in range(100)], 0.0
        rounds_of_tasks(world, monkeypatch, lambda of=levels: of[int(world.now)], dict)
        seconds.append(world.now)
    assert sum(seconds) / len(seconds) < min(seconds) + 1.5
    assert max(seconds) < min(seconds) + 8


@pytest.mark.parametrize(("in_turns", "rate"), [(False, 400), (True, 100)])
def test_a_late_change_takes_no_pairs_from_a_comparison(in_turns, rate):
    rates = [100] * 8 + [400] * 4
    rounds = [Round(rows=rows, seconds=1.0) for rows in rates]
    working = itertools.accumulate([0, *rates])
    looks = [{"map": Backlog(0, 0, False, working_s=total / 100)} for total in working]
    count = unsettled(rounds, looks, start_s=1, timeout_s=60, horizon=5 if in_turns else None)
    assert rates[count] == rate


def test_a_stall_that_recurs_counts_in_full(world):
    def stalling():
        for number in itertools.count(1):
            world.sleep(0.1 + 4 * (number % 20 == 0))
            yield range(30)

    assert world.measure(stalling).rows_per_s == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize(("block", "rows"), [(10, 500), (128, 512), (512, 512), (500, 2000)])
def test_a_short_stream_says_how_much_would_be_enough(world, block, rows):
    with pytest.raises(RaytrainError, match=r"ended after [\d,]+ rows, too early") as error:
        world.measure(world.pipeline(block=block, start=2, rows=rows))
    needed = int(re.search(r"about ([\d,]+) rows", str(error.value))[1].replace(",", ""))
    result = world.measure(world.pipeline(block=block, start=2, rows=needed), purpose="save")
    assert result.rounds == 10
    assert needed < 4 * result.rows


def test_a_stream_that_ends_after_a_few_rounds_is_judged_on_those(world, caplog):
    world.measure(world.pipeline(block=10, start=0), purpose="save")
    result = world.measure(world.pipeline(100, block=10, start=0, rows=700))
    assert (result.verdict, result.rounds) == ("regressed", 4)
    assert "It needs about" in caplog.text


def test_an_empty_stream_is_an_error(world):
    with pytest.raises(RaytrainError, match="delivered no rows"):
        world.measure(list)


@pytest.mark.parametrize("rows", [64, None])
def test_once_takes_one_stretch_however_short(world, rows):
    result = world.measure(world.pipeline(rows=rows), harness={"once": True})
    assert (result.rounds, world.closed, result.rows) == (1, 1, 32 * result.batches)


def test_the_warm_up_and_each_round_count_the_batches_of_their_rows(world):
    (only,) = world.measure(world.pipeline()).measurement.runs
    assert {one.rows / one.batches for one in [only.warm_up, *only.rounds]} == {32}


def test_a_stream_that_stops_flowing_meets_its_deadline(world):
    def hanging():
        yield from itertools.islice(world.pipeline(start=0)(), 20)
        threading.Event().wait(60)

    with pytest.raises(RaytrainError, match=r"Round \d of the stream did not finish"):
        world.measure(hanging, harness={"timeout_s": 0.1})


@pytest.mark.parametrize("kind", [PASS, None])
def test_a_stream_is_never_compared_with_passes(kind):
    found = compare(measurement(run(1.0), kind=kind), measurement(run(1.0), kind=STREAM), Rules())
    assert (found.verdict, found.throughput.change) == ("changed", None)


def test_a_pass_that_mostly_starts_points_to_stream():
    starting, running = (measurement(run(1.0, first_batch_s=s), kind=PASS) for s in (0.9, 0.2))
    assert "throughput.stream" in advice(starting)
    assert advice(running) is None


def test_the_rows_that_a_stream_needs_are_more_than_it_had(world):
    for rows in range(600, 3000, 200):
        with pytest.raises(RaytrainError) as refusal:
            world.measure(world.pipeline(block=10, batch=10, start=12, rows=rows, buffers=True))
        had, needed = re.findall(r"([\d,]+) rows", str(refusal.value))
        assert int(needed.replace(",", "")) > 1.4 * int(had.replace(",", ""))


@pytest.mark.parametrize("most", [210, 225, 240, 280])
def test_a_queue_between_operators_drains_in_the_warm_up(world, monkeypatch, most):
    taken = []

    def counted():
        for batch in world.pipeline(200, 10, 10, 6, buffers=True, most=most)():
            taken.append(batch)
            yield batch

    def backlogs(_):
        made = int(world.now * 20)
        return {"read": Backlog(max(0, made - len(taken)), made, finished=False)}

    monkeypatch.setattr(RayDataTimings, "backlogs", backlogs)
    assert world.measure(counted).rows_per_s == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize("most", [225, 240, 260, 280])
def test_a_buffer_that_a_thread_may_hide_gets_the_time_to_drain(world, most):
    make = world.threaded(world.pipeline(200, 10, 10, 3, buffers=True, most=most))
    assert world.measure(make).rows_per_s == pytest.approx(200, rel=0.02)


def test_rounds_after_an_operator_has_finished_do_not_flatter_the_rate(world, monkeypatch):
    def faster_at_the_end():
        while True:
            world.sleep(0.05 if world.now < 7 else 0.02)
            yield range(10)

    def backlogs(_):
        return {"read": Backlog(2, int(20 * min(7, world.now)), finished=world.now > 7)}

    monkeypatch.setattr(RayDataTimings, "backlogs", backlogs)
    result = world.measure(faster_at_the_end, purpose="save")
    assert result.rows_per_s == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize(("rate", "busy"), [(900, 900 * 0.224 / 400), (5000, 1.0)])
def test_an_emulated_accelerator_steps_by_the_rows_and_has_a_utilisation(world, rate, busy):
    found = world.measure(world.pipeline(rate=rate), "h100-resnet50")
    assert found.rows_per_s == pytest.approx(min(rate, 400 / 0.224), rel=0.03)
    assert found.metrics["accelerator_utilisation"].value == pytest.approx(busy, rel=0.03)
    assert found.explanation.starved == pytest.approx(1 - busy, abs=0.03)
    with pytest.raises(RaytrainError, match=r"or one of a100-resnet50, .*; not 'h100'"):
        world.measure(world.pipeline(), "h100")


def test_a_cut_that_takes_longer_than_a_round_loses_no_round(world, monkeypatch):
    def slowly(counter):
        world.sleep(1.5)

    monkeypatch.setattr(stream.StreamCounter, "finish", slowly)
    result = world.measure(world.pipeline(block=32, start=0.1, buffers=True, rate=1e6, most=200))
    assert result.rows_per_s == pytest.approx(200, rel=0.01)
