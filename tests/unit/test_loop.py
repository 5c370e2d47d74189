"""The measuring loop with its sources and instruments, and a measured test, without a process."""

import itertools
import time

import pytest
from builders import Nowhere, WithoutPytest, reading, run

from pytest_raytrain import RaytrainError
from pytest_raytrain.measure import sources
from pytest_raytrain.measure.batches import TimedPass
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.instruments.object_store import ObjectStoreUse
from pytest_raytrain.measure.loop import Harness, take_rounds
from pytest_raytrain.measure.records import Fit, RunRecord
from pytest_raytrain.model.measurement import CALL, FIT
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.results.baselines import Baselines


class Noting(Instrument):
    def __init__(self, name, log):
        self.name, self.log = name, log

    def start(self):
        self.log.append(f"start {self.name}")

    def stop(self, rounds=1):
        self.log.append(f"stop {self.name}")
        return Readings()

    def close(self):
        self.log.append(f"close {self.name}")


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    monkeypatch.setattr(sources.gc, "collect", int)


def harness(*instruments, **fields):
    return Harness(**{"timeout_s": 60} | fields, location=Nowhere(), instruments=instruments)


def taking(seconds, setup=None):
    each = iter(seconds)
    return sources.passes(lambda: TimedPass(100, next(each)), setup)


def after(count):
    return lambda records: len(records[-1].run.rounds) >= count


def measured_test(folder, **rules):
    return WithoutPytest(folder, harness(), Rules(**rules), commit="1" * 40, dirty=True)


def test_rounds_follow_a_warm_up_until_there_are_enough():
    (record,) = take_rounds(taking(itertools.count(1.0)), harness(), after(3))
    assert record.run.warm_up.seconds == 1
    assert [one.seconds for one in record.run.rounds] == [2, 3, 4]


def test_once_means_one_round_and_no_warm_up():
    (record,) = take_rounds(taking([1.0]), harness(once=True), after(3))
    assert (record.run.warm_up, len(record.run.rounds)) == (None, 1)


def test_instruments_surround_the_work_and_not_its_setup():
    log = []
    source = sources.passes(
        lambda: log.append("work") or TimedPass(1, 1.0), lambda: log.append("setup")
    )
    take_rounds(source, harness(Noting("a", log), Noting("b", log), once=True), after(1))
    assert ", ".join(log) == "setup, start a, start b, work, stop b, stop a, close a, close b"


def test_an_instruments_samples_are_the_rounds():
    totals = iter([*((0, spilled) for spilled in (0.0, 5.0, 5.0, 7.0, 7.0)), None])
    store = ObjectStoreUse(lambda: None, totals.__next__, bool)
    (record,) = take_rounds(taking([1.0] * 3), harness(store), after(2))
    assert [one.samples for one in record.run.rounds] == [{"spilled_bytes": [2]}, {}]
    assert record.metrics["spilled_bytes"].unit == "B"


def test_a_round_past_its_deadline_fails_and_the_instruments_are_closed():
    log, source = [], sources.passes(lambda: time.sleep(60), None)
    with pytest.raises(RaytrainError, match="The warm-up round did not finish"):
        take_rounds(source, harness(Noting("a", log), timeout_s=0.01), after(1))
    assert log == ["start a", "close a"]


def test_a_test_saves_is_compared_and_measures_once(tmp_path):
    saving = measured_test(tmp_path, purpose="save")
    assert saving.measuring.measure(CALL, taking([9.0] + [1.0] * 20), "rows", None).rounds == 10
    assert list(tmp_path.iterdir()) == []
    key = saving.result().key
    stored = Baselines(tmp_path).load(key)
    (only,) = stored.runs
    assert (stored.kind, only.warm_up.seconds, only.commit, only.dirty) == (CALL, 9, "1" * 40, True)
    assert abs(time.mktime(time.strptime(only.time, "%Y-%m-%dT%H:%M:%SZ")) - time.time()) < 86_400

    slower = measured_test(tmp_path)
    slower.measuring.measure(CALL, taking([2.0] * 20), "rows", None)
    assert slower.result().failure.startswith("Throughput fell 50%")
    assert Baselines(tmp_path).load(key) == stored
    with pytest.raises(RaytrainError, match="measures once"):
        slower.measuring.measure(CALL, taking([]), "rows", None)


def test_a_disturbed_fit_is_repeated_and_kept(tmp_path):
    runs = iter([run(3.0, 5, machine=reading(own=1, others=1)), run(1.0, 5, machine=reading())])
    numbers = itertools.count(1)

    def one_fit(trainer, *_):
        return RunRecord(next(runs), fit=Fit(trainer, {}, [], 0))

    test = measured_test(tmp_path, purpose="save")
    measured = test.measuring.measure(
        FIT, sources.fits(numbers.__next__, one_fit, None), "rows", None
    )
    test.measuring.own_metrics.record("loss", 0.5, "", "lower")
    result = test.result()
    assert ([fit.result for fit in measured.fits], measured.rows_per_s) == ([2], 100)
    assert (len(result.measurement.runs), result.disturbed_rounds) == (2, 5)
    assert result.metrics["loss"].value == 0.5


def test_spilling_that_a_stream_did_not_ask_about_counts_in_a_later_round():
    totals, may_spill = iter([(0, 10), (0, 40), (0, 45)]), iter([False, True, True])
    spilling = ObjectStoreUse(lambda: None, totals.__next__, lambda _: next(may_spill))
    spilling.start()
    assert [spilling.restart().samples["spilled_bytes"] for _ in range(3)] == [0, 30, 5]
