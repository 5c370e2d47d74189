"""One test's runs on both sides, and the result that they come to. Pure."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from pytest_raytrain.compare.protocol import Answer
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import alternation
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.results.judged import judged
from pytest_raytrain.results.result import Against, Result
from pytest_raytrain.text import short_commit

OTHER, OURS = 0, 1


@dataclass
class PairedRuns:
    blank: Result
    """Only the test's names."""
    file: str
    """As both sides name it, wherever it is installed."""
    replayed: bool = False
    """Whether the other side is the code of the test's baseline."""
    _runs: tuple[list[Result], list[Result]] = field(default_factory=lambda: ([], []))
    _absent: str | None = None
    """Why the other side has nothing to compare with."""
    _ended: dict[str, Any] | None = None
    """The result, if the test failed or was skipped before the gate."""

    @property
    def settled(self) -> bool:
        if self._ended or (self._absent and self._runs[OURS]):
            return True
        if not self._runs[OURS] or len(self._runs[OURS]) != len(self._runs[OTHER]):
            return False
        return alternation.enough_pairs(*self._measurements(), self._rules)

    def hear(self, side: int, name: str, answer: Answer, advice: str) -> None:
        test = self.blank.test
        outcome = answer.outcomes.get(test)
        result = outcome and _read(outcome.result, name)
        errors = [
            text
            for place, text in answer.uncollected.items()
            if PurePath(self.file).is_relative_to(place)
        ]
        if result and result.outcome == "passed" and result.measurement:
            self._runs[side].append(result)
        elif side == OURS and outcome and result:
            failure = outcome.traceback or None
            self._ended = {"outcome": result.outcome, "note": result.note, "failure": failure}
        elif side == OTHER and not self._runs[OTHER] and result and result.outcome == "skipped":
            self._absent = f"on {name} it is {result.note}"
        elif side == OTHER and not self._runs[OTHER] and not (result or errors):
            self._absent = f"{name} has no such test"
        else:
            why = (
                (outcome and outcome.traceback)
                or "\n".join(errors)
                or ("It was skipped or not collected there. Does its id change from run to run?")
            )
            failure = f"This test could not be compared, as it did not pass on {name}.\n\n{why}"
            note = f"failed on {name}"
            self._ended = {"outcome": "failed", "note": note, "failure": f"{failure}\n\n{advice}"}

    def result(self, against: Against) -> Result:
        commit, ours = against.commit, self._runs[OURS]
        against = against.but(commit=commit and short_commit(commit))
        if self._ended:
            return self.blank.but(**self._ended, against=against)
        before, now = self._measurements(commit)
        result = ours[-1].but(
            nodeid=self.blank.nodeid,
            against=against,
            fits=[fit for one in ours for fit in one.fits],
            recoveries=[fit for one in ours for fit in one.recoveries],
        )
        other = alternation.joined(before) if before else None
        return judged(result, other, alternation.joined(now), self._rules, self._absent or "")

    @property
    def _rules(self) -> Rules:
        """Those of the working tree's test."""
        rules = self._runs[OURS][0].rules
        assert rules
        return dataclasses.replace(rules, side_by_side=True, replayed=self.replayed)

    def _measurements(
        self, commit: str | None = None
    ) -> tuple[list[Measurement], list[Measurement]]:
        """A ref's copy is no repository, and does not know its own `commit`."""
        theirs, ours = self._runs
        # Another cluster or other data is other work, since no key keeps the sides apart here.
        differing = {k for one in theirs for k, _ in one.setting.items() ^ ours[0].setting.items()}

        def measurement(result: Result, commit: str | None) -> Measurement:
            found = result.measurement
            assert found
            setting = {name: value for name, value in result.setting.items() if name in differing}
            runs = [run.but(commit=commit, dirty=False) if commit else run for run in found.runs]
            return found.but(work=setting | found.work, runs=runs)

        return [measurement(one, commit) for one in theirs], [
            measurement(one, None) for one in ours
        ]


def _read(fields: dict[str, Any], side: str) -> Result:
    try:
        return Result.model_validate_json(json.dumps(fields))
    except ValidationError as error:
        raise RaytrainError(
            f"The results from {side} cannot be read. Give it this release of pytest-raytrain. "
            f"({error.errors()[0]['msg']})"
        ) from None
