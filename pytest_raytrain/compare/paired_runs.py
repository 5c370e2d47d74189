"""One test's runs on both sides, and the result that they come to. Pure."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, TypeVar

from pydantic import ValidationError

from pytest_raytrain.compare.protocol import Answer
from pytest_raytrain.compare.side_process import SideProcess
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import alternation
from pytest_raytrain.gate.accepting import Acceptance
from pytest_raytrain.gate.model import Measurement, Model
from pytest_raytrain.gate.pairs import Pair, pairs_by_run
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.results.judged import judged
from pytest_raytrain.results.result import Against, Result
from pytest_raytrain.text import short_commit

M = TypeVar("M", bound=Model)

OTHER, OURS = 0, 1


@dataclass
class PairedRuns:
    blank: Result
    """Only the test's names."""
    file: str
    """As both sides name it, wherever it is installed."""
    replayed: bool = False
    """Whether the other side is the code of the test's baseline."""
    accept: Acceptance | None = None
    whole_runs: str | None = None
    """Why the sides cannot take turns while both are alive."""
    _runs: tuple[list[Result], list[Result]] = field(default_factory=lambda: ([], []))
    _absent: str | None = None
    """Why the other side has nothing to compare with."""
    _ended: dict[str, Any] | None = None
    """The result, if the test failed or was skipped before the gate."""

    _rules: Rules | None = None
    """Those of the working tree's test."""
    _repeats: bool = False

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    @property
    def settled(self) -> bool:
        if self._ended or (self._absent and self._runs[OURS]):
            return True
        if not self._runs[OURS] or len(self._runs[OURS]) != len(self._runs[OTHER]):
            return False
        if self.whole_runs or self._repeats:
            return self._enough_runs(*self._measurements())
        return alternation.enough_launches(*self._measurements(), self.rules)

    @property
    def rules(self) -> Rules:
        assert self._rules
        how = {
            "replayed": self.replayed,
            "whole_runs": bool(self.whole_runs),
            "accept": self.accept,
        }
        return dataclasses.replace(self._rules, side_by_side=True, **how)  # type: ignore[arg-type]

    def begin_turns(self, ours: Result, *, repeats: bool) -> None:
        self._rules, self._repeats = ours.rules, repeats

    def pairs(self, running: Sequence[Measurement]) -> list[Pair]:
        """Of earlier launches, and of the `running` one once both its sides have rounds."""
        before, now = ([r for m in side for r in m.runs] for side in self._with(running))
        return [pair for run in pairs_by_run(before, now) for pair in run]

    def has_enough(self, running: Sequence[Measurement]) -> bool:
        """Whether that launch has."""
        if self._repeats:
            return self._enough_runs(*self._with(running))
        return alternation.enough_turns(*self._with(running), self.rules)

    def fall_back(self, reason: str) -> None:
        self.whole_runs, self._runs, self._repeats = reason, ([], []), False

    def collection_errors(self, answer: Answer) -> list[str]:
        file = PurePath(self.file)
        return [text for place, text in answer.uncollected.items() if file.is_relative_to(place)]

    def hear(
        self,
        side: int,
        process: SideProcess,
        answer: Answer,
        labelled: Callable[[int, Measurement], Measurement] | None = None,
    ) -> None:
        name, outcome = process.name, answer.outcomes.get(self.blank.test)
        result = outcome and read_model(Result, outcome.result, name)
        errors = self.collection_errors(answer)
        if result and result.outcome == "passed" and result.measurement:
            if labelled:
                result = result.but(measurement=labelled(side, result.measurement))
            self._runs[side].append(result)
            self._rules = result.rules if side == OURS else self._rules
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
            failure += f"\n\n{process.advice}"
            self._ended = {"outcome": "failed", "note": note, "failure": failure}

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
        if not before:
            return judged(result, None, alternation.joined(now), self.rules, self._absent or "")
        result = judged(result, *alternation.compared(before, now), self.rules)
        why = self.whole_runs and f"compared in whole runs, as {self.whole_runs}"
        return result.but(note="; ".join(filter(None, [result.note, why])) or None)

    def _enough_runs(self, before: list[Measurement], now: list[Measurement]) -> bool:
        if self._repeats:  # Each of its runs had a turn of its own.
            before, now = (
                [m.but(runs=[r]) for m in side for r in m.runs] for side in (before, now)
            )
            capped = now[0].of_fits and not self.rules.may_overrun
            if capped and len(now) >= self.rules.max_rounds:
                return True
        return alternation.enough_pairs(before, now, self.rules)

    def _with(self, running: Sequence[Measurement]) -> tuple[list[Measurement], list[Measurement]]:
        before, now = self._measurements()
        if len(running) < len(self._runs):
            return before, now
        return [*before, running[OTHER]], [*now, running[OURS]]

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


def read_model(model: type[M], sent: str | dict[str, Any], side: str) -> M:
    try:
        return model.model_validate_json(sent if isinstance(sent, str) else json.dumps(sent))
    except ValidationError as error:
        raise RaytrainError(
            f"The results from {side} cannot be read. Give it this release of pytest-raytrain. "
            f"({error.errors()[0]['msg']})"
        ) from None
