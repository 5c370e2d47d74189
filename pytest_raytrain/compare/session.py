"""The one comparison. It launches two sides, again and again, until each test is settled."""

import contextlib
import logging
from collections.abc import Generator, Iterator, Sequence

from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.protocol import Done, Ready, Turn
from pytest_raytrain.compare.side import Side, finish_together
from pytest_raytrain.compare.side_process import Launcher, Mode
from pytest_raytrain.compare.turns import Turns
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.comparison import failing_counts
from pytest_raytrain.judging.judged import wants_profile
from pytest_raytrain.model.findings import Conflict
from pytest_raytrain.model.measurement import PEAK_GPU_MEMORY
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.report import comparing
from pytest_raytrain.text import short_commit

_log = logging.getLogger(__name__)

# A setup that takes this long, and this many times the other side's, may be waiting for a lock.
_LEAST_SETUP_S, _SETUP_RATIO = 60, 10


class Session:
    def __init__(
        self, theirs: Launcher, pace: Pace, *, ours: Launcher | None = None, profile: str = "never"
    ) -> None:
        """Our side is the working tree unless it is given. `profile` is as --raytrain-profile."""
        self._theirs, self._ours = theirs, ours or theirs.working_tree()
        self._pace, self._profile = pace, profile
        self._their_tests, self._our_tests = set[str](), set[str]()
        self._written_by_test: dict[str, list[str]] = {}

    def collect_our_tests(self) -> list[str]:
        with self._launch([self._ours], [], Mode(alone=True)) as (ours,):
            return ours.collected.tests

    def compared(self, tests: Sequence[PairedTest]) -> Generator[PairedTest]:
        """Yields each test once it is settled. A launch takes all the tests that still need it."""
        commit = self._theirs.copy.commit if self._theirs.copy else None
        for test in tests:
            test.their_commit = commit
            shown_commit = commit and short_commit(commit)
            test.against = test.against.but(name=self._theirs.name, commit=shown_commit)
        waiting = list(tests)
        while waiting:
            if unsettled := [test for test in waiting if not test.is_settled]:
                with contextlib.closing(self._advance(unsettled)) as visited:
                    for test in visited:
                        if test.is_settled and not self._lacks_profile(test):
                            waiting.remove(test)
                            yield self._with_lost_tests(test)
            if unprofiled := [test for test in waiting if self._lacks_profile(test)]:
                self._take_profiles(unprofiled)
            for test in [test for test in waiting if test.is_settled]:
                waiting.remove(test)
                yield self._with_lost_tests(test)

    def _with_lost_tests(self, test: PairedTest) -> PairedTest:
        test.against = test.against.but(missing_tests=sorted(self._their_tests - self._our_tests))
        return test

    def _advance(self, unsettled: Sequence[PairedTest]) -> Generator[PairedTest]:
        """Takes one more launch, which begins with the test that is least settled.

        Live sides yield each test as they leave it, so that its verdict need not wait for the rest.
        """
        tests = sorted(unsettled, key=lambda test: -test.urgency)
        if self._pace.is_spent:
            for test in tests:
                test.spent_budget_s = self._pace.budget_s
        elif tests[0].counts_only:
            self._run_whole(tests)
        elif not tests[0].conflict:
            yield from self._run_live([test for test in tests if not test.conflict])
        elif self._pace.budget_s:  # Whole runs cannot be cut short, so take one test at a time.
            self._run_whole(tests[:1])
        else:
            self._run_whole([test for test in tests if test.conflict])

    @contextlib.contextmanager
    def _launch(
        self, launchers: Sequence[Launcher], tests: Sequence[PairedTest], mode: Mode
    ) -> Iterator[list[Side]]:
        """Yields the sides once they have collected their tests."""
        where = "" if mode.alone else " on both sides"
        self._pace.audience.show(f"starting pytest{where}")
        # Each side gets the names of both, since pytest cannot run one test twice in a row.
        names = [name for test in tests for name in (test.rival, test.name) if name]
        with contextlib.ExitStack() as cleanup:
            sides = []
            for launcher in launchers:
                sides.append(Side(launcher, names, mode, cleanup))
                _await_collection(sides[-1], mode)
            for side in sides:
                if side.is_ours:
                    self._our_tests = set(side.collected.tests)
                else:
                    self._their_tests = set(side.collected.tests)
            yield sides

    def _run_live(self, tests: Sequence[PairedTest]) -> Generator[PairedTest]:
        """Keeps both sides alive. If one dies, the tests that are left wait for the next launch."""
        left = list(tests)
        try:
            with self._launch([self._theirs, self._ours], tests, Mode(confined=True)) as sides:
                for test in tests:
                    if self._pace.is_spent or any(side.death for side in sides):
                        return
                    opponent = test.rival.rpartition("::")[2] if test.rival else self._theirs.name
                    again = f" {comparing.AGAIN}" if test.ours.launches else ""
                    self._pace.audience.say(f"Comparing {test.name} with {opponent}{again}")
                    self._pace.begin(test.name, len(left))
                    self._visit(sides, test)
                    self._pace.end()
                    left.remove(test)
                    if left:
                        yield test
                for side in sides:  # Their fixtures are torn down, so they may end at once.
                    side.process.dismiss()
        except Conflict as conflict:
            for test in left:
                test.fall_back(conflict)

    def _visit(self, sides: Sequence[Side], test: PairedTest) -> None:
        """Runs one test on two live sides, from its setup to its outcome."""
        _, ours = sides
        present = [side for side in sides if test.look_for_on(side)]
        ready = _set_up(present, test, ours.setup_limit_s)
        is_paired, conflict, profile = len(ready) == len(sides), None, False
        try:
            _check_can_share(list(ready.values()))
            if is_paired:
                Turns(sides, test, self._pace).take()
                profile = self._begin_profile(test, sides)
            elif ours in ready and not test.replayed:
                ours.take_run(pair=None)
        except Conflict as error:
            if error.reason in ("stuck", "memory"):  # The launch cannot go on.
                raise
            conflict = error
        except KeyboardInterrupt:
            test.interrupted = ours.measurement
            raise
        _finish(present, profile=profile)
        if refused := _refused_side(sides):  # Whole runs would only be refused again.
            test.add_outcome(refused)
            return
        # A side that was ready without a partner was stopped by us, so its failure means nothing.
        unstopped = [side for side in present if is_paired or side not in ready]
        for side in unstopped:
            conflict = conflict or _conflict_in_outcome(side, test)
        if conflict:
            test.fall_back(conflict)
            return
        for side in present:
            if side in unstopped or (side.is_ours and not test.replayed):
                test.add_outcome(side)

    def _run_whole(self, tests: Sequence[PairedTest]) -> None:
        """Takes one pair of whole runs. The order ABBA gives each side its share of a drift."""
        if self._theirs.unasked:
            self._find_writes([test for test in tests if test.name not in self._written_by_test])
        pairs = {test: next(test.pair_numbers) for test in tests}
        launchers = [self._theirs, self._ours]
        if len(tests[0].ours.launches) % 2:
            launchers.reverse()
        for launcher in launchers:
            wanted = [test for test in tests if not test.is_settled]
            if not launcher.is_ours:
                wanted = [test for test in wanted if not test.theirs.missing]
            for test, side in self._set_up_alone(launcher, wanted, "Measuring"):
                side.take_run(pairs[test])
                side.finish()
                test.add_outcome(side)

    def _find_writes(self, tests: Sequence[PairedTest]) -> None:
        """Learns where today's tests write. Watching slows them, so it has a round of its own."""
        self._written_by_test |= {test.name: [] for test in tests}
        doing = "Looking for the files of"
        for test, side in self._set_up_alone(self._ours, tests, doing, watch_writes=True):
            if side.ready:
                side.call(Turn(pair=None, begins=True))
                side.run_until(side.has_answered)
            side.finish()
            if isinstance(side.last, Done):
                self._written_by_test[test.name] = side.last.written

    def _set_up_alone(
        self,
        launcher: Launcher,
        tests: Sequence[PairedTest],
        doing: str,
        *,
        watch_writes: bool = False,
    ) -> Iterator[tuple[PairedTest, Side]]:
        """Yields each test that this side has, once it is set up with no other side alive."""
        left = list(tests)
        mode = Mode(
            alone=True,
            confined=launcher.unasked,
            writable=[path for test in tests for path in self._written_by_test.get(test.name, ())],
            watch_writes=watch_writes,
        )
        while left:
            with self._launch([launcher], left, mode) as (side,):
                while left and not side.death:
                    test = left.pop(0)
                    if test.look_for_on(side):
                        self._pace.audience.say(f"{doing} {test.name_on(side)} on {side.name}")
                        self._pace.begin(test.name, len(left) + 1)
                        if evidence := test.evidence():
                            self._pace.show(evidence.comparison.throughput)
                        test.set_up_on(side, side.setup_limit_s)
                        yield test, side

    def _begin_profile(self, test: PairedTest, sides: Sequence[Side]) -> bool:
        """Returns whether the live sides are to take a profile, which saves further launches."""
        if test.is_profiled or self._pace.is_spent or not (evidence := test.evidence(sides)):
            return False
        if self._profile == "auto" and failing_counts(evidence.before, evidence.now, test.rules):
            return False
        if wants_profile(evidence.now, evidence.comparison, test.rules, self._profile):
            test.keep_so_far(sides)
            test.is_profiled = True
        return test.is_profiled

    def _lacks_profile(self, test: PairedTest) -> bool:
        if self._profile == "never" or test.is_profiled or self._pace.is_spent:
            return False
        if not (test.is_settled and (judged := test.judged())):
            return False
        return wants_profile(judged.now, judged.judgement.comparison, judged.rules, self._profile)

    def _take_profiles(self, tests: Sequence[PairedTest]) -> None:
        """Launches the sides again, as they had ended before the verdict asked for a profile."""
        for test in tests:
            test.keep_so_far()
            test.is_profiled = True
        try:
            for launcher in (self._theirs, self._ours):
                for test, side in self._set_up_alone(launcher, tests, "Profiling"):
                    side.finish(profile=True)
                    if isinstance(side.last, Done) and side.last.result:
                        test.record_of(side).profile = side.last.result.observed.profile
        except RaytrainError as error:  # The verdicts stand without a profile.
            _log.warning("Nothing could be profiled: %.300s", error)


def _await_collection(side: Side, mode: Mode) -> None:
    side.run_until(side.is_between_tests, side.setup_limit_s)
    if not side.death:
        return
    if side.death.server:
        raise RaytrainError(comparing.connects_to(side.death.server))
    ending = comparing.ending(side.death.status, side.death.log)
    if mode.alone:
        raise RaytrainError(comparing.did_not_start(side.name, ending, side.advice))
    raise Conflict("failed", side.name, ending)


def _refused_side(sides: Sequence[Side]) -> Side | None:
    """Returns a side that was given up because it connected to a server without leave."""
    return next((side for side in sides if side.death and side.death.server), None)


def _set_up(sides: Sequence[Side], test: PairedTest, limit_s: float) -> dict[Side, Ready]:
    """Sets up one side after the other, and returns those that are then about to measure."""
    ready = {}
    for side in sides:
        began = monotonic()
        test.set_up_on(side, limit_s)
        if _refused_side(sides):
            break
        if side.ready:
            ready[side] = side.ready
            limit_s = min(limit_s, max(_LEAST_SETUP_S, _SETUP_RATIO * (monotonic() - began)))
    return ready


def _check_can_share(messages: Sequence[Ready]) -> None:
    # In a container NVML may tell only what the whole device holds, which is both sides' memory.
    for ready in messages:
        if ready.conditions.rules and PEAK_GPU_MEMORY in ready.conditions.rules.metrics:
            raise Conflict("gpu memory")
    if len({ready.conditions.setting.get("object_store") for ready in messages}) > 1:
        raise Conflict("memory")
    if len({(ready.kind, ready.repeats) for ready in messages}) > 1:
        raise Conflict("ways")


def _finish(sides: Sequence[Side], *, profile: bool) -> None:
    """Tears down at the same time, unless the sides are profiled or may share files."""
    are_apart = all(side.process.has_own_files for side in sides)
    if are_apart and not profile:
        finish_together([side for side in sides if not side.is_between_tests()])
    # The side that began last must undo its changes first.
    for side in reversed(sides):
        side.finish(profile=profile)


def _conflict_in_outcome(side: Side, test: PairedTest) -> Conflict | None:
    """Whole runs show whether a failure came from the other side's presence, as over a port."""
    done = side.last
    if not isinstance(done, Done) or not done.result:
        return Conflict("failed", side.name)
    if done.result.ending.outcome == "failed":
        return Conflict("failed", side.name, done.result.ending.failure or "")
    if gated := test.rules.metrics.keys() & done.own_timings:
        return Conflict("own timing", side.name, min(gated))
    return None
