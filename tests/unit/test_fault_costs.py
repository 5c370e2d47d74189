"""When faults fire, what they cost and how that is gated, on a virtual clock."""

import contextlib

import numpy as np
import pytest
from builders import measurement
from simulation import DETECT_S, RESTART_S, Simulation

from pytest_raytrain import Gate, RaytrainError, TrainFaults, metered, timed
from pytest_raytrain.faults import failure_messages
from pytest_raytrain.faults.cost import costs, totals
from pytest_raytrain.faults.plan import KINDS, RESIZES, Fault, Schedule, faults_of
from pytest_raytrain.faults.recovery import run_of
from pytest_raytrain.gate import recovery
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.model.measurement import UNDER_FAULTS
from pytest_raytrain.model.rules import Rules


def job(load_s=3):
    """20 steps of 10 rows and 1 s. Every fifth is followed by a checkpoint, which takes 2 s."""

    def train(rank):
        states = rank.load(download_s=4)
        rank.sleep(load_s)
        done = states[0] if states else 0
        for _ in metered([np.zeros(10)] * (20 - done)):
            rank.sleep(1)
            done += 1
            if done % 5 == 0:
                rank.report(done, seconds=2)

    return train


def test_a_restart_is_split_into_its_parts():
    timeline = Simulation(job(), [Fault("kill_worker", 8, 0)]).timeline
    (cost,) = costs(timeline)
    parts = [cost.detect_s, cost.restart_s, cost.download_s, cost.load_s, cost.replay_s]
    assert parts == [DETECT_S, RESTART_S, 4, 3, 3]
    assert (cost.recovery_s, cost.steps_lost, cost.step, cost.at_s) == (21, 3, 8, 10)
    assert (cost.rows_per_s_before, cost.rows_per_s_after) == (80 / 10, 120 / 18)
    whole = totals(timeline)
    assert (whole.rows, whole.seconds, whole.goodput) == (200, 49, 20 / 49)


def test_each_fault_fires_as_often_as_asked_and_has_a_recovery_of_its_own():
    faults = [*[Fault("raise_error", 7, 0)] * 2, Fault("kill_during_checkpoint", 18, 0)]
    timeline = Simulation(job(), faults).timeline
    found = [(cost.step, cost.steps_lost, cost.recovery_s) for cost in costs(timeline)]
    assert found == [(7, 2, 20), (7, 2, 20), (20, 5, 27)]
    assert (len(timeline.attempts), totals(timeline).rows) == (4, 200)


def test_faults_on_two_ranks_at_one_step_each_get_an_attempt():
    faults = [Fault("kill_worker", 7, rank) for rank in (0, 1)]
    timeline = Simulation(job(), faults, ranks=2).timeline
    assert [(one.attempt, one.rank) for one in timeline.firings.values()] == [(0, 0), (1, 1)]


def test_a_straggler_costs_goodput_and_no_restart():
    timeline = Simulation(job(), [Fault("straggle", 6, 0, seconds=3, steps=2)]).timeline
    (cost,) = costs(timeline)
    assert (cost.restarted, cost.recovery_s, totals(timeline).goodput) == (False, 7, 20 / 34)


def test_an_error_that_is_caught_restarts_nothing_and_blocks_no_other_fault():
    def train(rank):
        for _ in range(3):
            with contextlib.suppress(OSError):
                for _ in metered([np.zeros(1)] * 3):
                    rank.sleep(1)

    faults = [Fault("raise_error", step, 0, error=OSError()) for step in (1, 2)]
    found = costs(Simulation(train, faults).timeline)
    assert [(cost.step, cost.restarted) for cost in found] == [(1, False), (2, False)]


def test_saving_and_validating_inside_a_step_are_not_productive():
    def train(rank):
        for _ in metered([np.zeros(1)]):
            rank.sleep(1)
            with timed("checkpoint_save"):
                rank.sleep(3)
            for _ in metered([np.zeros(1)], phase="val"):
                rank.sleep(5)
            rank.sleep(1)

    assert totals(Simulation(train, []).timeline).goodput == 2 / 10


def test_an_older_checkpoint_that_the_function_opens_is_the_one_resumed_from():
    def train(rank):
        done = rank.load() and rank.load(path="0/0")[0]
        for step, _ in enumerate(metered([np.zeros(1)] * (9 - (done or 0))), (done or 0) + 1):
            rank.sleep(1)
            rank.report(step)

    timeline = Simulation(train, [Fault("kill_worker", 6, 0)]).timeline
    assert (costs(timeline)[0].steps_lost, totals(timeline).rows) == (5, 9)


def test_a_fault_that_never_fired_says_why():
    faults = [Fault("kill_worker", 20, 0), Fault("kill_node", 3), Fault("kill_data_task", 3)]
    late, node, task = failure_messages.unfired(Simulation(job(), faults).timeline)
    assert late.startswith("kill_worker(step=20, rank=0) never fired: rank 0 made 20 steps")
    assert ("node that may die" in node, "no Ray Data task" in task) == (True, True)
    (unmetered,) = failure_messages.unfired(Simulation(lambda rank: 1, faults).timeline)
    assert "no metered pass" in unmetered


def test_a_kill_that_failed_does_not_count_as_fired(monkeypatch):
    def refuse(*_):
        raise RuntimeError("not permitted")

    monkeypatch.setattr("simulation.die", refuse)
    (complaint,) = failure_messages.unfired(
        Simulation(job(), [Fault("kill_worker", 8, 0)]).timeline
    )
    assert "could not be carried out: RuntimeError('not permitted')" in complaint


def test_a_restart_that_ignores_its_checkpoint_is_no_recovery():
    def forgetful(rank):
        for _ in metered([np.zeros(1)] * 4):
            rank.report(None)

    def complaint(train, step):
        fit = Simulation(train, [Fault("kill_worker", step, 0)])
        return failure_messages.ignored_checkpoint(fit.timeline)

    assert "there was a checkpoint from step 3" in complaint(forgetful, 3)
    assert (complaint(forgetful, 0), complaint(job(), 8)) == (None, None)


def test_a_dead_data_task_costs_the_stall_that_follows_and_takes_no_later_blame():
    def train(rank):
        def batches():
            for wait in (1, 1, 1, 6, 1):
                rank.fit.timeline.fire_armed(["kill_data_task"])
                rank.sleep(wait)
                yield np.zeros(1)

        for _ in range(2):
            list(metered(batches()))
        if rank.attempt == 0:
            raise RuntimeError

    (cost,) = costs(Simulation(train, [Fault("kill_data_task", 0)]).timeline)
    assert (cost.recovery_s, cost.restarted) == (6, False)


def test_a_seed_always_gives_the_same_schedule():
    faults = faults_of([Schedule(20, 7, 100, KINDS)], (3, 4))
    assert faults == faults_of([Schedule(20, 7, 100, KINDS)], (3, 4))
    assert faults != faults_of([Schedule(20, 8, 100, KINDS)], (3, 4))
    assert len({fault.step for fault in faults} & set(range(1, 100))) == 20
    assert {fault.kind for fault in faults} == set(KINDS)
    assert {fault.rank for fault in faults} <= {None, 0, 1, 2}
    assert len({fault.rank for fault in faults}) > 2
    many = faults_of([Schedule(96, 7, 200, KINDS)], (1, 2))
    assert [one.kind for one in many if one.kind in RESIZES] == ["lose_node", "add_node"] * 8
    with pytest.raises(RaytrainError, match="needs an elastic trainer"):
        faults_of([Schedule(20, 7, 100, KINDS)], 3)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda faults: faults.kill_worker(-1), "step must be a whole number of 0"),
        (lambda faults: faults.kill_worker(1, rank=None), "rank must be"),
        (lambda faults: faults.kill_node(1, times=0), "times must be"),
        (lambda faults: faults.raise_error(1, error=OSError), "error= is an exception"),
        (lambda faults: faults.straggle(1, seconds=float("inf")), "seconds must be"),
        (lambda faults: faults.s3_slowdown(1, seconds=1, factor=1), "factor must be"),
        (lambda faults: faults.preempt(1, seconds=0), "seconds must be"),
        (lambda faults: faults.s3_errors(1, seconds=1, rate=10), "rate must be above 0 and at"),
        (lambda faults: faults.s3_errors(1, seconds=1, errors="cut"), "errors is a list of"),
        (lambda faults: faults.at_random(5, seed=0, steps=5), "For 5 faults, steps must be"),
        (lambda faults: faults.at_random(1, seed=0, steps=5, kinds=["kill"]), "kill_worker"),
        (lambda faults: faults.run("trainer"), "needs a function"),
        (lambda faults: faults.run(lambda: "trainer"), "not a str"),
        (lambda faults: faults.run(list, rows="id"), "rows, if it does not list the ids"),
        (lambda _: faults_of([Fault("kill_worker", 1, 2)], 2), "last rank is 1"),
        (lambda _: metered([], row_ids=[1, 2]), "a column's name or a function"),
    ],
)
def test_mistakes_name_their_cause(ask, message):
    with pytest.raises(RaytrainError, match=message):
        ask(TrainFaults(None, None))


def verdicts(load_s, **metrics):
    def measured(load_s):
        timeline = Simulation(job(load_s), [Fault("kill_worker", 8, 0)]).timeline
        run, metrics = run_of(totals(timeline), costs(timeline), Readings(), [], 1)
        return measurement(run, metrics=metrics, kind=UNDER_FAULTS)

    before = measured(3)
    rules = Rules(tolerance=recovery.TOLERANCE, min_rounds=1, max_rounds=3, metrics=metrics)
    found = compare(before, measured(load_s), rules)
    return {name: change.verdict for name, change in found.metrics.items()}


def test_the_gate_allows_for_polling_and_no_more():
    exact = {"recovery_s": Gate(tolerance=0)}
    assert verdicts(3) == {"goodput": "ok", "recovery_s": "ok"}
    assert verdicts(3 + 1.9, **exact)["recovery_s"] != "regressed"
    assert verdicts(3 + 4, **exact)["recovery_s"] == "regressed"
    assert verdicts(3 + 8) == {"goodput": "ok", "recovery_s": "regressed"}
    assert verdicts(3 + 30) == {"goodput": "regressed", "recovery_s": "regressed"}
