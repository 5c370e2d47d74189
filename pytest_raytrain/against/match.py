"""One test's runs on both sides, and the result that they come to. Pure."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from pytest_raytrain.against.protocol import Answer
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate import alternation, recovery
from pytest_raytrain.gate.compare import compare
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Rules
from pytest_raytrain.report import judgement
from pytest_raytrain.report.result import Against, Result

OTHER, OURS = 0, 1


@dataclass
class Match:
    blank: Result
    """Only the test's names."""
    file: str
    """As both sides name it, wherever it is installed."""
    rules: Rules
    rules_under_faults: Rules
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
        before, now = ([_with_setting(one) for one in side] for side in self._runs)
        return alternation.enough_pairs(before, now, self._rules(alternation.joined(before)))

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

    def result(self, against: Against, fail_on: Collection[str]) -> Result:
        if self._ended:
            return self.blank.model_copy(update=self._ended | {"against": against})
        theirs, ours = self._runs
        before = _joined(theirs, against.commit) if theirs else None
        now = _joined(ours, None)
        rules = self._rules(before)
        comparison = compare(before, now, rules)
        result = ours[-1].model_copy(
            update={
                "nodeid": self.blank.nodeid,
                "against": against,
                "fits": [fit for one in ours for fit in one.fits],
                "recoveries": [fit for one in ours for fit in one.recoveries],
            }
        )
        result = judgement.with_figures(result, now)
        result = judgement.with_verdict(result, before, comparison, rules)
        result = result.model_copy(update={"note": self._absent or result.note})
        reasons = list(judgement.broken_limits(result, rules))
        reasons += judgement.failed_verdicts(
            result, comparison, rules, fail_on, "--raytrain-fail-on"
        )
        failed = {"outcome": "failed", "failure": "\n".join(reasons)}
        return result.model_copy(update=failed) if reasons else result

    def _rules(self, before: Measurement | None) -> Rules:
        last = self._runs[OURS][-1]
        if last.recoveries:
            faults = bool(last.recoveries[0]["faults"])
            rules = recovery.rules_for(self.rules_under_faults, before, faults=faults)
            return dataclasses.replace(rules, fits=True)
        return dataclasses.replace(self.rules, fits=bool(last.fits))


def _read(fields: dict[str, Any], side: str) -> Result:
    try:
        return Result.model_validate({k: fields[k] for k in Result.model_fields if k in fields})
    except ValidationError as error:
        raise RaytrainError(
            f"The results from {side} cannot be read. Give it this release of pytest-raytrain. "
            f"({error.errors()[0]['msg']})"
        ) from None


def _with_setting(result: Result) -> Measurement:
    """Another cluster or other data is other work, since no key keeps the sides apart here."""
    assert result.measurement
    work = {**result.setting, **result.measurement.work}
    return result.measurement.model_copy(update={"work": work})


def _joined(results: list[Result], commit: str | None) -> Measurement:
    """A ref's copy is no repository, and does not know its own commit."""
    found = alternation.joined(list(map(_with_setting, results)))
    runs = [run.model_copy(update={"commit": commit or run.commit}) for run in found.runs]
    return found.model_copy(update={"runs": runs})
