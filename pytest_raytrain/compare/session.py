"""The one comparison. It launches two sides, again and again, until each test is settled."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

from pytest_raytrain.compare import steps
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.protocol import Died, Done, Ready, Turn
from pytest_raytrain.compare.side import OTHER, OURS, Mode, NotTogetherError, Side, Starter
from pytest_raytrain.compare.turns import Turns
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.judging.judged import wants_profile
from pytest_raytrain.model.result import Against
from pytest_raytrain.report import comparing

_log = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        starters: tuple[Starter, Starter],
        against: Against,
        pace: Pace,
        *,
        profile: str = "never",
        unasked: bool = False,
        advice: str = "",
    ) -> None:
        """An `unasked` session confines the other side always, and not only beside ours."""
        self._starters, self._against, self._pace = starters, against, pace
        self._profile, self._unasked, self._advice = profile, unasked, advice
        self._collected: dict[int, set[str]] = {}
        self._written: dict[str, list[str]] = {}
        """By test, where our side wrote."""

    def our_tests(self) -> list[str]:
        with self._launch([OURS], [], Mode(alone=True)) as (ours,):
            return ours.collected.tests

    def compared(self, tests: Sequence[PairedTest]) -> Iterator[PairedTest]:
        """Yields each once it is settled. Each launch takes all the tests that still need it."""
        for test in tests:
            known = test.against.but(name=self._against.name, commit=self._against.commit)
            test.against, test.advice = known, self._advice
        for test in tests:
            while not test.settled:
                self._advance([other for other in tests if not other.settled])
            if self._lacks_profile(test):
                self._take_profiles([other for other in tests if self._lacks_profile(other)])
            lost = self._collected.get(OTHER, set()) - self._collected.get(OURS, set())
            test.against = test.against.but(missing_tests=sorted(lost))
            yield test

    def settle(self, tests: Sequence[PairedTest]) -> None:
        """Measures them for a caller that reads their measurements, and needs no verdict."""
        while unsettled := [test for test in tests if not test.settled]:
            self._advance(unsettled)

    def _advance(self, unsettled: Sequence[PairedTest]) -> None:
        """One more launch, which begins with the test that is least settled."""
        tests = sorted(unsettled, key=lambda test: -test.urgency)
        if self._pace.is_spent:
            for test in tests:
                test.spent_budget_s = self._pace.budget_s
        elif not tests[0].apart:
            self._together([test for test in tests if not test.apart])
        else:
            # Whole runs cannot be cut short, so under a budget a launch has only one test.
            self._apart(tests[:1] if self._pace.budget_s else [t for t in tests if t.apart])

    def _lacks_profile(self, test: PairedTest) -> bool:
        if test.profiles or not test.settled or self._pace.is_spent:
            return False
        if self._profile == "never" or not (judged := test.judged()):
            return False
        return wants_profile(judged.now, judged.judgement.comparison, judged.rules, self._profile)

    @contextlib.contextmanager
    def _launch(
        self, numbers: Sequence[int], tests: Sequence[PairedTest], mode: Mode
    ) -> Iterator[list[Side]]:
        """The sides start together if they may, and have collected their tests."""
        self._pace.audience.show(
            "starting pytest on both sides" if numbers[1:] else "starting pytest"
        )
        # Each side gets the names of both, since pytest cannot run one test twice in a row.
        names = [name for test in tests for name in dict.fromkeys(map(test.name_on, (OTHER, OURS)))]
        with contextlib.ExitStack() as stack:
            sides = []
            try:
                for starter in (self._starters[number] for number in numbers):
                    channel = stack.enter_context(starter.start(names, mode))
                    sides.append(Side(starter.name, channel, starter.timeout_s))
                    if channel.runs_by_itself:
                        steps.await_collection(sides)
                steps.await_collection(sides)
            except NotTogetherError as error:
                if not mode.alone:
                    raise
                advice = self._advice if OTHER in numbers else "Try it without comparing."
                raise RaytrainError(comparing.did_not_start(error.apart, advice)) from None
            for number, side in zip(numbers, sides, strict=True):
                self._collected[number] = set(side.collected.tests)
            yield sides

    def _together(self, tests: Sequence[PairedTest]) -> None:
        """Both sides stay alive. After a side has died, the tests that are left need a launch."""
        left = list(tests)
        try:
            with self._launch([OTHER, OURS], tests, Mode(confined=True)) as sides:
                while left and not any(isinstance(side.last, Died) for side in sides):
                    if self._pace.is_spent:
                        return
                    opponent = left[0].opponent(sides[OTHER].name)
                    self._pace.audience.say(f"Comparing {left[0].name} with {opponent}")
                    self._pace.begin(left[0].name, len(left))
                    self._visit(sides, left[0])
                    self._pace.end()
                    del left[0]
                if not left:  # Their fixtures are torn down, so they may end at the same time.
                    for side in sides:
                        side.channel.dismiss()
        except NotTogetherError as error:
            for test in left:
                test.fall_back(error.apart)

    def _visit(self, sides: Sequence[Side], test: PairedTest) -> None:
        present = [number for number in (OTHER, OURS) if steps.has(sides[number], test, number)]
        ready, apart, profile = steps.set_up(sides, present, test), None, False
        try:
            steps.check_together(list(ready.values()))
            if len(ready) == len(sides):
                Turns(sides, test, ready[OURS], self._pace).take()
                profile = self._looks_worth_a_profile(test, sides, ready[OURS])
            elif OURS in ready and not test.replayed:
                steps.take_run(sides[OURS], None)
        except NotTogetherError as error:
            if error.apart.reason in ("stuck", "memory"):
                raise
            apart = error.apart
        steps.finish_both([sides[number] for number in present], profile=profile)
        if refusal := steps.refused_server(sides):
            test.missing[OTHER] = refusal
            return
        # Whole runs show whether a failure came from the other side's presence, as over a port.
        wanted = present if len(ready) == len(sides) else [n for n in present if n not in ready]
        for number in wanted:
            apart = apart or steps.trouble(sides[number], test)
        if apart:
            test.fall_back(apart)
            return
        for number in present:
            if number in wanted or (number == OURS and not test.replayed):
                steps.hear(sides[number], test, number, profiled=profile)

    def _looks_worth_a_profile(self, test: PairedTest, sides: Sequence[Side], ours: Ready) -> bool:
        if test.profiles or self._pace.is_spent or not (evidence := test.evidence(sides)):
            return False
        if not wants_profile(evidence.now, evidence.comparison, test.rules, self._profile):
            return False
        test.keep(test.in_the_midst(sides, ours.conditions))
        return True

    def _apart(self, tests: Sequence[PairedTest]) -> None:
        """One pair of whole runs. The order ABBA gives each side its share of a steady drift."""
        if self._unasked and (unknown := [t for t in tests if t.name not in self._written]):
            self._find_writes(unknown)
        pairs = {test.name: test.next_pair() for test in tests}
        for number in (OURS, OTHER) if len(tests[0].launches[OURS]) % 2 else (OTHER, OURS):
            wanted = [t for t in tests if not t.settled and number not in t.missing]
            for test, side in self._alone(number, wanted, "Measuring"):
                with steps.failing_when_stuck(side):
                    steps.take_run(side, pairs[test.name])
                    steps.finish(side)
                steps.hear(side, test, number)

    def _find_writes(self, tests: Sequence[PairedTest]) -> None:
        """Watching slows the work, so it has a run of its own, of one round."""
        self._written |= {test.name: [] for test in tests}
        for test, side in self._alone(OURS, tests, "Looking for the files of", watch_writes=True):
            with steps.failing_when_stuck(side):
                if isinstance(side.last, Ready):
                    side.call(Turn(pair=None, sliced=False, begins=True))
                    side.run_until(lambda side=side: side.last is not None)  # type: ignore[misc]
                steps.finish(side)
            if isinstance(side.last, Done):
                self._written[test.name] = side.last.written

    def _take_profiles(self, tests: Sequence[PairedTest]) -> None:
        """For the tests whose sides had ended before the verdict asked for a profile."""
        for test in tests:
            test.keep(test)
            test.profiles = {OTHER: None, OURS: None}
        try:
            for number in (OTHER, OURS):
                for test, side in self._alone(number, tests, "Profiling"):
                    with steps.failing_when_stuck(side):
                        steps.finish(side, profile=True)
                    if isinstance(side.last, Done) and side.last.result:
                        test.profiles[number] = side.last.result.observed.profile
        except RaytrainError as error:  # The verdicts stand without it.
            _log.warning("Nothing could be profiled: %.300s", error)

    def _alone(
        self, number: int, tests: Sequence[PairedTest], doing: str, *, watch_writes: bool = False
    ) -> Iterator[tuple[PairedTest, Side]]:
        """Sets up each of the tests that this side has, with nothing beside it."""
        left = list(tests)
        writable = [path for test in tests for path in self._written.get(test.name, ())]
        mode = Mode(True, self._unasked, writable, watch_writes)
        while left:
            with self._launch([number], left, mode) as (side,):
                while left and not isinstance(side.last, Died):
                    if steps.has(side, test := left.pop(0), number):
                        self._pace.audience.say(f"{doing} {test.name_on(number)} on {side.name}")
                        self._pace.begin(test.name, len(left) + 1)
                        if evidence := test.evidence():
                            self._pace.show(evidence.comparison.throughput)
                        with steps.failing_when_stuck(side):
                            steps.call_set_up(side, test, number, side.setup_limit_s)
                        yield test, side
