"""The two sides of a comparison, launched again and again until each test is settled."""

import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence

from pytest_raytrain.compare.launch import launch
from pytest_raytrain.compare.paired_runs import OTHER, OURS, PairedRuns, read_model
from pytest_raytrain.compare.protocol import Answer
from pytest_raytrain.compare.side_process import SidePair, SideProcess
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import alternation
from pytest_raytrain.gate.profile import Profile
from pytest_raytrain.results.profiled import wants_profile, with_profiles
from pytest_raytrain.results.result import Result
from pytest_raytrain.text import plural

_log = logging.getLogger(__name__)


class SideBySide:
    """Each launch takes all the tests that still need it."""

    def __init__(
        self, sides: SidePair, tests: Collection[PairedRuns], say: Callable[[str], None]
    ) -> None:
        self._sides, self._tests, self._say = sides, tests, say
        self._collected: dict[int, list[str]] = {}
        self._pairs: Iterator[int] = itertools.count()
        self._profiles: dict[str, tuple[Profile | None, Profile | None]] = {}

    def result(self, test: PairedRuns) -> Result:
        while not test.settled:
            if test.whole_runs:
                self._run_apart(next(self._pairs))
            else:
                answers = launch(self._sides, self._wanted(whole_runs=False), self._say)
                for number, answer in enumerate(answers):
                    self._note_tests(number, answer)
        theirs, here = self._collected.get(OTHER), self._collected.get(OURS)
        missing = sorted({*theirs} - {*here}) if theirs and here else []
        result = test.result(self._sides.against.but(missing_tests=missing))
        if not wants_profile(result, self._sides.profile):
            return result
        if test.blank.test not in self._profiles:
            self._profile_settled_tests()
        return with_profiles(result, *self._profiles[test.blank.test])

    def _profile_settled_tests(self) -> None:
        """In a run of their own on each side, since only the last launch told which need it."""
        sides = self._sides
        names = [
            test.blank.test
            for test in self._tests
            if test.settled
            and test.blank.test not in self._profiles
            and wants_profile(test.result(sides.against), sides.profile)
        ]
        before, now = (self._profiles_on(side, names) for side in (sides.other, sides.ours))
        self._profiles |= {name: (before.get(name), now.get(name)) for name in names}

    def _profiles_on(self, side: SideProcess, names: list[str]) -> dict[str, Profile | None]:
        self._say(f"Profiling {plural(len(names), 'test')} on {side.name}")
        try:
            outcomes = side.run(names, profiled=True).outcomes.items()
            results = {name: read_model(Result, one.result, side.name) for name, one in outcomes}
        except RaytrainError as error:  # The verdicts stand without it.
            _log.warning("Nothing could be profiled on %s: %.300s", side.name, error)
            return {}
        return {name: result.profile for name, result in results.items()}

    def _wanted(self, *, whole_runs: bool) -> Sequence[PairedRuns]:
        return [t for t in self._tests if not t.settled and bool(t.whole_runs) == whole_runs]

    def _run_apart(self, pair: int) -> None:
        """One side ends before the other starts."""
        for number in alternation.order(pair):
            side = (self._sides.other, self._sides.ours)[number]
            if not (wanted := self._wanted(whole_runs=True)):
                return
            self._say(f"Measuring {plural(len(wanted), 'test')} on {side.name}, run {pair + 1}")
            answer = side.run([test.blank.test for test in wanted])
            for test in wanted:
                test.hear(number, side, answer)
            self._note_tests(number, answer)

    def _note_tests(self, side: int, answer: Answer) -> None:
        self._collected[side] = self._collected.get(side) or answer.collected
