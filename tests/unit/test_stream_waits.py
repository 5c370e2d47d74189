"""What a stream says while it waits, and when it gives up, on simulated operators."""

from dataclasses import replace

import pytest

from pytest_raytrain.measure.loop import Harness, WorkLocation
from pytest_raytrain.measure.streams import waiting
from pytest_raytrain.ray_compat.datasets.activity import Activity


class FixedNodes(WorkLocation):
    def has_fixed_nodes(self):
        return True


def starved(now, blocks=5000, read=(), model=(), write=()):
    """Five blocks a second pile up before a write that gets no CPU."""
    done = int(5 * now)
    operators = [
        Activity(label="Read", tasks=1, queued=blocks - done, least={"CPU": 1}),
        Activity(label="Model", tasks=2, least={"CPU": 0.5}),
        Activity(label="Write", queued=1 + done, least={"CPU": 1}, lacks="CPU"),
    ]
    changes = zip(operators, (read, model, write), strict=True)
    return [[replace(operator, **dict(changed)) for operator, changed in changes]]


@pytest.fixture
def stop_of(monkeypatch):
    """Returns the second at which a wait with a deadline of 600 s is given up, and the reason."""

    def stop_of(pipelines, location=None):
        now = 0
        monkeypatch.setattr(waiting, "monotonic", lambda: now)
        harness = Harness(timeout_s=600, location=location or FixedNodes())
        wait = waiting.Wait(lambda: pipelines(now), harness, "job")
        for now in range(601):
            if reason := wait.why_hopeless():
                return now, reason
        return None, None

    return stop_of


def test_a_write_that_cannot_begin_in_time_ends_the_wait_with_the_remedy(stop_of):
    assert stop_of(starved) == (
        20,
        "The job cannot give its next rows by the deadline of 600 s: Write waits for a CPU while "
        "Read holds 1 and Model holds 0.5, and at this pace for 980 s more.\n"
        "Make room for a task of each operator at once: give one of those a lower num_cpus, "
        "which may be 0, or use a cluster with more CPUs.",
    )


MAY_BEGIN = {
    "the read ends in time": lambda now: starved(min(now, 590), blocks=2950),
    "the store fills up": lambda now: starved(now, model={"store_room": max(0, 400 - now)}),
    "a limit ends the read": lambda now: starved(now, model={"takes_all_of_one_input": False}),
    "the pool is growing": lambda now: starved(now, model={"starting_actors": 1}),
    "the write gets a task now and then": lambda now: starved(now, write={"submitted": now // 15}),
    "no pace is known": lambda _: starved(0),
    "another dataset runs": lambda now: starved(now) * 2,
    "rows are on their way": lambda now: [[*starved(now)[0], Activity(label="Last", tasks=1)]],
}


@pytest.mark.parametrize("pipelines", MAY_BEGIN.values(), ids=MAY_BEGIN)
def test_a_job_that_may_begin_in_time_is_left_to_its_deadline(stop_of, pipelines):
    assert stop_of(pipelines)[0] in (600, None)


def test_a_cluster_that_may_grow_gets_the_remedy_only_at_the_deadline(stop_of):
    second, reason = stop_of(starved, WorkLocation())
    assert (second, "Write waits for a CPU" in reason) == (600, True)


def test_the_operators_that_wait_are_shown_before_those_that_run():
    shown = []
    harness = Harness(timeout_s=600, show_wait=shown.append)
    for pipelines in ([], starved(0, model={"starting_actors": 2})):
        waiting.Wait(lambda of=pipelines: of, harness, "job").show()
    assert shown == [
        "Model waits for 2 actors to start; Write waits for a CPU while Read holds 1 and Model "
        "holds 0.5; Read has 1 task under way"
    ]
