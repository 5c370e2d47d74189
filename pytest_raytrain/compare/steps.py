"""The steps of one test on one side: setting up, measuring alone, finishing, and its outcome."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.protocol import Collected, Died, Done, Finish, Ready, SetUp, Turn
from pytest_raytrain.compare.side import OTHER, OURS, NotTogetherError, Side, run_together
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import stopping
from pytest_raytrain.model.findings import Apart, Missing
from pytest_raytrain.model.measurement import CONTINUOUS, PEAK_GPU_MEMORY, TIME_UNITS, Samples
from pytest_raytrain.model.result import Result
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.report import comparing

# A setup that takes this long, and this many times the other side's, may wait for a lock of that.
_LEAST_SETUP_S, _SETUPS = 60, 10


def await_collection(sides: Sequence[Side]) -> None:
    """They import and collect at the same time, since nothing is measured yet."""
    run_together(sides, lambda side: isinstance(side.last, Collected), sides[0].setup_limit_s)
    if refusal := refused_server(sides):
        raise RaytrainError(comparing.connects_to(refusal.detail))
    for side in sides:
        if isinstance(side.last, Died):
            ending = comparing.ending(*_status_and_log(side))
            raise NotTogetherError(Apart("failed", side.name, ending))


def refused_server(sides: Sequence[Side]) -> Missing | None:
    """Whole runs would only be refused again."""
    for side in sides:
        if isinstance(side.last, Died) and side.last.server:
            return Missing("server", side.name, side.last.server)
    return None


def _status_and_log(side: Side) -> tuple[int | None, str]:
    assert isinstance(side.last, Died)
    return side.last.status, side.last.log


@contextlib.contextmanager
def failing_when_stuck(side: Side) -> Iterator[None]:
    """A side that is alone has no partner to blame, so it is given up."""
    try:
        yield
    except NotTogetherError as error:
        side.last = Died(status=None, log=comparing.stuck(error.apart))


def has(side: Side, test: PairedTest, number: int) -> bool:
    """Notes the reason with the test if that side did not collect it."""
    if test.name_on(number) in side.collected.tests:
        return True
    file = PurePath(test.file)
    errors = [text for place, text in side.collected.errors.items() if file.is_relative_to(place)]
    is_new = number == OTHER and not errors and not test.launches[OTHER]
    test.missing[number] = Missing("absent" if is_new else "failed", side.name, "\n".join(errors))
    return False


def call_set_up(side: Side, test: PairedTest, number: int, limit_s: float) -> None:
    side.call(SetUp(test=test.name_on(number), kind=test.kind))
    side.run_until(lambda: side.last is not None, limit_s)
    if isinstance(side.last, Ready):
        test.kind = test.kind or side.last.kind


def set_up(sides: Sequence[Side], present: Sequence[int], test: PairedTest) -> dict[int, Ready]:
    """One side after the other. Returns those that are then about to measure."""
    ready, limit_s = {}, sides[OURS].setup_limit_s
    for number in present:
        began = monotonic()
        call_set_up(sides[number], test, number, limit_s)
        if refused_server(sides):
            break
        if isinstance(message := sides[number].last, Ready):
            ready[number] = message
            limit_s = min(limit_s, max(_LEAST_SETUP_S, _SETUPS * (monotonic() - began)))
    if OURS in ready and (rules := ready[OURS].conditions.rules):
        test.own_rules, test.repeats = rules, ready[OURS].repeats
    return ready


def check_together(ready: Sequence[Ready]) -> None:
    # In a container NVML may tell only what the whole device holds, which is both sides' memory.
    if any(
        side.conditions.rules and PEAK_GPU_MEMORY in side.conditions.rules.metrics for side in ready
    ):
        raise NotTogetherError(Apart("gpu memory"))
    if len({side.conditions.setting.get("object_store") for side in ready}) > 1:
        raise NotTogetherError(Apart("memory"))
    if len({(side.kind, side.repeats) for side in ready}) > 1:
        raise NotTogetherError(Apart("ways"))


def take_run(side: Side, pair: int | None) -> None:
    """As many rounds as the test would take by itself, all in one turn."""
    if not isinstance(ready := side.last, Ready):
        return
    assert ready.conditions.rules
    with side.channel.running():
        while side.in_test and not (side.rounds and side.rounds.state == "exhausted"):
            now = side.measurement
            if now and stopping.enough_for_a_turn(
                now, ready.conditions.rules, repeats=ready.repeats
            ):
                break
            is_running = side.rounds is not None and side.rounds.state == "running"
            side.call(Turn(pair=pair, sliced=False, begins=not is_running))
            side.listen(lambda: side.last is not None)


def finish(side: Side, *, profile: bool = False) -> None:
    if side.in_test:
        side.call(Finish(profile=profile))
        side.run_until(lambda: not side.in_test)
    if isinstance(side.last, Done) and side.last.strays:
        raise RaytrainError(comparing.strays(side.name, side.last.strays))


def finish_both(sides: Sequence[Side], *, profile: bool) -> None:
    """At the same time, unless they are profiled or may have changed the same files."""
    may_meet = all(side.channel.has_own_files and not side.channel.runs_by_itself for side in sides)
    if may_meet and not profile:
        for side in sides:
            if side.in_test:
                side.call(Finish())
        run_together([side for side in sides if side.last is None], _has_finished)
    # The side that began last must undo its changes first.
    for side in reversed(sides):
        finish(side, profile=profile)


def _has_finished(side: Side) -> bool:
    return not side.in_test


def trouble(side: Side, test: PairedTest) -> Apart | None:
    """What a test did beside the other side that calls for whole runs."""
    done = side.last
    if not isinstance(done, Done) or not done.result:
        return Apart("failed", side.name)
    if done.result.ending.outcome == "failed":
        return Apart("failed", side.name, done.result.ending.failure or "")
    if gated := test.rules.metrics.keys() & _own_timings(done):
        return Apart("own timing", side.name, min(gated))
    return None


def _own_timings(done: Done) -> set[str]:
    measurement = done.result.observed.measurement if done.result else None
    metrics = measurement.metrics if measurement else {}
    names = metrics.keys() & set(done.recorded)
    return {name for name in names if metrics[name].unit.rpartition("/")[2] in TIME_UNITS}


def _without_suspended_timings(done: Done, result: Result) -> Result:
    """The test's own clock counted the other side's turns, except within a whole round."""
    now, names = result.observed.measurement, _own_timings(done)
    assert now

    def kept(samples: Samples) -> Samples:
        return {name: values for name, values in samples.items() if name not in names}

    is_unbroken = now.kind not in CONTINUOUS and not now.of_fits
    runs = []
    for run in now.runs:
        rounds = [
            round_
            if is_unbroken and not round_.sliced
            else round_.but(samples=kept(round_.samples))
            for round_ in run.rounds
        ]
        runs.append(run.but(rounds=rounds, samples=kept(run.samples)))
    return result.but(observed=result.observed.but(measurement=now.but(runs=runs)))


def hear(side: Side, test: PairedTest, number: int, *, profiled: bool = False) -> None:
    done = side.last
    uncompared = test.against.uncompared_inputs | side.channel.uncompared()
    test.against = test.against.but(uncompared_inputs=uncompared)
    if refusal := refused_server([side]):
        test.missing[OTHER] = refusal
    elif not isinstance(done, Done):
        why = f"During this test, pytest {comparing.ending(*_status_and_log(side))}"
        test.missing[number] = Missing("failed", side.name, why)
    elif (
        done.result and done.result.ending.outcome == "passed" and done.result.observed.measurement
    ):
        result = done.result if test.apart else _without_suspended_timings(done, done.result)
        test.launches[number].append(result)
        if number == OURS and done.result.conditions.rules:
            test.own_rules = done.result.conditions.rules
        if profiled:
            test.profiles[number] = done.result.observed.profile
    elif done.result and done.result.ending.outcome == "skipped" and not test.launches[number]:
        test.missing[number] = Missing("skipped", side.name, done.result.ending.note or "")
    else:
        test.missing[number] = Missing("failed", side.name, done.traceback)
