"""The two sides of a comparison, launched again and again until each test is settled."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

from pytest_raytrain.compare.launch import launch
from pytest_raytrain.compare.paired_runs import OTHER, OURS, PairedRuns
from pytest_raytrain.compare.protocol import Answer
from pytest_raytrain.compare.side_process import SidePair
from pytest_raytrain.gate import alternation
from pytest_raytrain.results.result import Result
from pytest_raytrain.text import plural


class SideBySide:
    """Each launch takes all the tests that still need it."""

    def __init__(
        self, sides: SidePair, tests: Collection[PairedRuns], say: Callable[[str], None]
    ) -> None:
        self._sides, self._tests, self._say = sides, tests, say
        self._collected: dict[int, list[str]] = {}
        self._pairs: Iterator[int] = itertools.count()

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
        return test.result(self._sides.against.but(missing_tests=missing))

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
