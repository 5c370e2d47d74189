"""One launch of both sides, which go through the tests together."""

import contextlib
import math
from collections.abc import Callable, Sequence

from pytest_raytrain.compare.live_side import NO_ROOM, LiveSide, NotTogetherError, live_side
from pytest_raytrain.compare.paired_runs import OTHER, OURS, PairedRuns, read_model
from pytest_raytrain.compare.protocol import Answer, Reply
from pytest_raytrain.compare.side_process import SidePair
from pytest_raytrain.compare.turns import Turns
from pytest_raytrain.gate.model import BENCHMARK, TIME_UNITS, UNDER_FAULTS
from pytest_raytrain.gate.rules import MIN_ROUNDS
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.results.result import Result

_GPU = "the two sides would share a GPU"
# A setup that takes this long, and this many times the other side's, may wait for a lock of that.
_LEAST_SETUP_S, _SETUPS = 60, 10


def launch(
    sides: SidePair, tests: Sequence[PairedRuns], say: Callable[[str], None]
) -> list[Answer]:
    """Each test hears of its runs, or of why it needs whole runs, unless a side died before it."""
    left = list(tests)
    with contextlib.ExitStack() as stack:
        names = [test.blank.test for test in tests]
        both = [stack.enter_context(live_side(side, names)) for side in (sides.other, sides.ours)]
        try:
            for side in both:
                side.proceed("go")
            _check_started(both)
            while left and not any(map(_has_died, both)):
                say(f"Comparing {left[0].blank.test} with {sides.other.name}")
                _compare(both, left[0], sides)
                del left[0]
        except NotTogetherError as reason:
            for test in left:
                test.fall_back(str(reason))
        return [side.run.answer() for side in both]


def _check_started(both: Sequence[LiveSide]) -> None:
    for side in both:
        name = side.run.side.name
        if _has_died(side):
            raise NotTogetherError(f"pytest did not start on {name} beside the other side")
        if not side.connected:
            raise NotTogetherError(f"{name} has an older release of pytest-raytrain")


def _has_died(side: LiveSide) -> bool:
    return side.note.at == "end" and not side.run.answer().finished


def _compare(both: Sequence[LiveSide], test: PairedRuns, sides: SidePair) -> None:
    measuring, results, reason = _set_up(both, test.blank.test)
    turns, dropped = None, []
    if len(measuring) == len(both) and not reason:
        test.begin_turns(results[OURS], repeats=both[OURS].note.repeats)
        turns = Turns(both, test, sliceable=_is_sliceable(both[OURS], results[OURS], sides))
        turns.take(lambda: not any(side.note.holds_gpu for side in both))
        reason = _GPU if any(side.note.holds_gpu for side in both) else None
    for side in measuring:
        word: Reply = "alone" if side is both[OURS] and not reason else "drop"
        while side.in_test:
            dropped += [side] * (word == "drop")
            side.proceed(word)
    for side in both:
        if side not in dropped or _has_died(side):
            reason = reason or _went_wrong(side, test)
    if reason:
        test.fall_back(reason)
        return
    for number in (OURS, OTHER):
        if not test.has_ended:
            run = both[number].run
            test.hear(number, run.side, run.answer(), turns.labelled if turns else None)


def _set_up(both: Sequence[LiveSide], test: str) -> tuple[list[LiveSide], list[Result], str | None]:
    """The sides that are then about to measure, what they know so far, and any obstacle."""
    measuring, results, reason, limit_s = [], [], None, math.inf
    for side in (side for side in both if side.note.test == test):
        began = monotonic()
        side.proceed("drop" if reason else "go", limit_s)
        if side.note.at == "measuring":
            limit_s = max(_LEAST_SETUP_S, _SETUPS * (monotonic() - began))
            measuring.append(side)
            results.append(read_model(Result, side.note.result, side.run.side.name))
            reason = _obstacle(measuring, results)
    return measuring, results, reason


def _obstacle(sides: Sequence[LiveSide], results: Sequence[Result]) -> str | None:
    if any(side.note.holds_gpu for side in sides) or results[-1].accelerator == "real":
        return _GPU
    if results[-1].setting.get("cluster", "").endswith("-attached"):
        return "the two sides would share a cluster"
    if len({one.setting.get("object_store") for one in results}) > 1:
        return NO_ROOM
    if len({(side.note.kind, side.note.repeats) for side in sides}) > 1:
        return "the two sides measure in different ways"
    return None


def _is_sliceable(side: LiveSide, result: Result, sides: SidePair) -> bool:
    assert result.rules
    # pytest-benchmark's timer runs on in a suspension, and a fault's timing must stay its own.
    if side.note.kind in (BENCHMARK, UNDER_FAULTS):
        return False
    if sides.remote_store and "store" in result.setting:
        return False
    # Most metrics that are worth gating are waits, of which slices hide a part.
    return not result.rules.metrics and result.rules.max_rounds >= MIN_ROUNDS


def _went_wrong(side: LiveSide, test: PairedRuns) -> str | None:
    """Whole runs then show whether it was the other side's presence, as when both want a port."""
    name, answer = side.run.side.name, side.run.answer()
    outcome = answer.outcomes.get(test.blank.test)
    result = outcome and read_model(Result, outcome.result, name)
    failed = result.outcome == "failed" if result else test.collection_errors(answer)
    if failed or _has_died(side):
        error = ((result and result.failure) or "").strip().partition("\n")[0][:200]
        return f"it failed on {name} while both sides were alive" + f" ({error})" * bool(error)
    if outcome and result and result.rules:
        for metric in sorted(result.rules.metrics.keys() & outcome.recorded):
            if metric in result.metrics and _is_timing(result.metrics[metric].unit):
                return f"the test times {metric} itself, which would count the other side's turns"
    return None


def _is_timing(unit: str) -> bool:
    return unit.rpartition("/")[2] in TIME_UNITS
