"""The two sides of a comparison, run in turn until each test is settled."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from pytest_raytrain.compare.paired_runs import OTHER, OURS, PairedRuns
from pytest_raytrain.compare.side_process import SideProcess
from pytest_raytrain.gate import alternation
from pytest_raytrain.results.result import Against, Result
from pytest_raytrain.text import plural


@dataclass(frozen=True)
class SidePair:
    other: SideProcess
    ours: SideProcess
    against: Against
    """What reports say of the other."""


class AlternatingRuns:
    """Each run of a side takes all the tests that still need it."""

    def __init__(
        self, sides: SidePair, tests: Collection[PairedRuns], say: Callable[[str], None]
    ) -> None:
        self._sides, self._tests, self._say = sides, tests, say
        self._collected: dict[int, list[str]] = {}
        self._pairs: Iterator[int] = itertools.count()

    def result(self, test: PairedRuns) -> Result:
        while not test.settled:
            self._run_pair(next(self._pairs))
        theirs, here = self._collected.get(OTHER), self._collected.get(OURS)
        missing = sorted({*theirs} - {*here}) if theirs and here else []
        return test.result(self._sides.against.but(missing_tests=missing))

    def _run_pair(self, pair: int) -> None:
        for number in alternation.order(pair):
            side = (self._sides.other, self._sides.ours)[number]
            wanted = [test for test in self._tests if not test.settled]
            if not wanted:
                return
            self._say(f"Measuring {plural(len(wanted), 'test')} on {side.name}, run {pair + 1}")
            answer = side.run([test.blank.test for test in wanted])
            for test in wanted:
                test.hear(number, side.name, answer, side.advice)
            self._collected.setdefault(number, answer.collected)
