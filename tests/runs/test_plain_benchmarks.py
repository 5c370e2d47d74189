"""Tests that only have the marker, and leave the timing to pytest-benchmark."""

import itertools
from statistics import fmean

import pytest
from builders import measurement, reading, run

from pytest_raytrain import RaytrainError
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.model.measurement import BENCHMARK
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.plugin.other_plugins.benchmark_rounds import BenchmarkRounds


class Counting(Instrument):
    """Each reading has its number for a speed."""

    def __init__(self):
        self._numbers = itertools.count(1)

    def stop(self, rounds=1):
        return Readings(reading(next(self._numbers)))


def stretches_of(timings, *sizes):
    now = [0.0]
    stretches = BenchmarkRounds(Counting(), *sizes, clock=lambda: now[0])
    stretches.begin()
    for seconds in timings:
        now[0] += seconds
        stretches.add(seconds)
    return stretches


def speeds(rounds):
    return [round(one.machine.probes["python 3"] * 1000) for one in rounds]


def test_short_calls_are_cut_into_stretches_with_a_reading_each():
    assert speeds(stretches_of([1 / 1024] * 1300, 1, 0.4).rounds) == [1, 2, 3]


def test_a_long_call_is_a_round_of_its_own():
    rounds = stretches_of([2.0, 3.0, 4.0], 1 / 3, 0.4).rounds
    assert ([one.seconds for one in rounds], speeds(rounds)) == ([2, 3, 4], [1, 1, 2])


def test_a_stall_weighs_as_much_as_it_took():
    timings = [1.0 if number == 10 else 1 / 1024 for number in range(4 * 410)]
    rounds = stretches_of(timings, 1, 0.4).rounds
    assert fmean(one.seconds for one in rounds) == pytest.approx(fmean(timings))


def test_a_given_number_of_brief_timings_is_cut_evenly_and_shares_a_reading():
    stretches = stretches_of([1e-5] * 100, 100 / 15)
    stretches.end()
    assert speeds(stretches.rounds) == [1] * 15


def test_a_frozen_timer_is_an_error():
    with pytest.raises(RaytrainError, match="took no time"):
        stretches_of([0.0] * 5, 1).end()


@pytest.mark.parametrize(
    ("seconds", "inline", "verdict"),
    [
        pytest.param(2.3, (1.0, 2.1), "inconclusive", id="a-slow-moment"),
        pytest.param(1.6, (1.0, 1.0), "regressed", id="slower-code"),
        pytest.param(2.3, (None, 1.0), "inconclusive", id="format-1"),
        pytest.param(4.0, (None, 1.0), "regressed", id="format-1-and-far-slower"),
    ],
)
def test_a_benchmark_that_is_too_brief_for_the_sampler(seconds, inline, verdict):
    machines = [reading().but(probes={}, inline=one and {"inline 3": one}) for one in inline]
    before, now = (
        measurement(run(own, machine=machine), kind=BENCHMARK)
        for own, machine in zip((1.0, seconds), machines, strict=True)
    )
    assert compare(before, now, Rules()).verdict == verdict


@pytest.mark.parametrize(
    ("seconds", "jpeg", "python", "inline", "verdict"),
    [
        pytest.param(1.45, 1.1, 1.4, 1.5, "inconclusive", id="a-slower-interpreter"),
        pytest.param(1.3, 1.0, 1.1, 1.35, "inconclusive", id="which-the-sampler-mostly-missed"),
        pytest.param(1.0, 0.8, 1.0, 1.0, "inconclusive", id="only-decoding-got-faster"),
        pytest.param(1.3, 1.3, 1.0, 1.0, "regressed", id="only-decoding-got-slower"),
        pytest.param(1.3, 1.0, 1.0, 1.0, "regressed", id="slower-code"),
    ],
)
def test_a_plain_benchmark_is_corrected_by_the_interpreters_speed(
    seconds, jpeg, python, inline, verdict
):
    def benchmark(seconds, jpeg, python, inline):
        probes = {"jpeg pillow-1": jpeg, "python 3": python}
        machine = reading().but(probes=probes, inline={"inline 3": inline})
        return measurement(run(seconds, machine=machine), kind=BENCHMARK)

    before, now = benchmark(1.0, 1.0, 1.0, 1.0), benchmark(seconds, jpeg, python, inline)
    assert compare(before, now, Rules()).verdict == verdict


TESTS = """
import os, pytest
pytestmark = pytest.mark.throughput
now, calls = [0.0], []

@pytest.fixture(autouse=True)
def afresh(job):
    calls.clear()

def work():
    calls.append(1)
    hiccup = 1000 * (str(len(calls)) in os.environ.get("HICCUPS", "").split())
    now[0] += float(os.environ.get("SECONDS_A_ROUND", 1)) + hiccup
    return len(calls)

@pytest.mark.benchmark(timer=lambda: now[0])
def test_pedantic(benchmark):
    benchmark.pedantic(work, rounds=100)
    print("pedantic calls:", len(calls))

@pytest.mark.benchmark(timer=lambda: now[0])
def test_one_call(benchmark):
    benchmark.pedantic(work)
    assert len(calls) == 1

@pytest.mark.benchmark(timer=lambda: now[0])
def test_with_little_data(benchmark):
    data = iter(range(3))
    benchmark.pedantic(lambda _: work(), setup=lambda: ((next(data),), {}), rounds=3)

@pytest.mark.benchmark(max_time=0.001, min_time=0.0001)
def test_calibrated(benchmark):
    assert benchmark(work) == len(calls)

def test_other(): pass
"""


def test_one_marker_gates_a_pedantic_benchmark(project, subtests):
    project.write("test_it.py", TESTS)
    options = ["-s", "-k", "not calibrated"]
    saved = project.run("--raytrain-save", *options)
    assert [(one["rows_per_s"], one["rounds"]) for one in saved.results] == [
        (1, 15),
        (1, 1),
        (1, 3),
    ]
    assert "pedantic calls: 100" in saved.text
    with subtests.test("a hiccup is measured again"):
        done = project.run(*options, HICCUPS=50)
        assert (done.status, "pedantic calls: 200" in done.text) == (0, True)
    with subtests.test("a stall that comes in both runs is no hiccup"):
        done = project.run(*options, HICCUPS="50 150")
        assert (done.status, done.results[0]["verdict"]) == (1, "regressed")
    for more in ([], ["-n", "2"]):
        with subtests.test(" ".join(["slower", *more])):
            done = project.run(*options, *more, SECONDS_A_ROUND=2)
            assert [one["verdict"] for one in done.results] == ["regressed"] * 3
            assert "3 failed, 1 passed" in done.text


def test_a_short_benchmark_is_measured_for_as_many_rounds_as_any_other_test(project):
    project.write("test_it.py", TESTS)
    done = project.run("--raytrain-save", "-k", "calibrated")
    assert (done.status, done.result["rounds"] >= 10) == (0, True)
    assert "benchmark: 1 tests" not in done.text


def test_a_benchmark_whose_work_never_runs_is_refused(project):
    tests = """
    import pytest
    pytestmark = pytest.mark.throughput
    async def handle(): pass
    def test_coroutine(benchmark): benchmark(handle)
    def test_generator(benchmark): benchmark(lambda: (row for row in [1]))
    def test_pedantic(benchmark): benchmark.pedantic(map, (str, [1]), rounds=3)
    """
    project.write("test_it.py", tests)
    done = project.run("--raytrain-save", "--benchmark-max-time=0.01")
    kinds = [result["failure"].partition(", so its work")[0].split()[-1] for result in done.results]
    assert (kinds, project.baselines()) == (["coroutine", "generator", "iterator"], {})


USED_UP = """
import time, pytest
pytestmark = pytest.mark.throughput(max_rounds=2)

def expire(records):
    while records:
        time.sleep(records.pop())
    return 1

def test_benchmark(benchmark):
    benchmark(expire, [0.5])

def test_function(throughput):
    records = [0.5]
    throughput(lambda: expire(records))

def test_fresh_input(throughput):
    records = []
    throughput(lambda: expire(records), setup=lambda: records.append(0.5))
"""


def test_a_first_call_that_does_all_the_work_is_pointed_out(project):
    project.write("test_it.py", USED_UP)
    done = project.run()
    plain, function, fresh = (result["advice"] or "" for result in done.results)
    assert plain.endswith("give each a fresh input with benchmark.pedantic(setup=)")
    assert function.endswith("give each a fresh input with throughput(setup=)")
    assert ("first call" in fresh, "its first call took" in done.text) == (False, True)
    assert done.results[0]["metrics"]["warm_up_s"]["value"] >= 0.5
