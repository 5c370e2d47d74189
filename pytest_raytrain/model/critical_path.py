"""The phases of a dataset that has run, and which of them its end waited for.

Operators that pass blocks on while they work are one phase, whose time is that of the slowest.
Phases follow each other, as around a shuffle, or run beside each other, as before a join.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_raytrain.model.stage_seconds import PhaseKey, PhaseTotals, Span, covered_s


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedOperator:
    stages: tuple[str, ...]
    spans: Sequence[Span]
    """It made each of its blocks in one of these, and has at least one."""
    inputs: Sequence["TimedOperator"] = ()
    is_listing: bool = False

    @property
    def began(self) -> float:
        return min(self.spans)[0]

    @property
    def ended(self) -> float:
        return max(end for _, end in self.spans)


class _Phase(NamedTuple):
    operators: list[TimedOperator]
    inputs: list["_Phase"]

    @property
    def ended(self) -> float:
        return max(operator.ended for operator in self.operators)

    def with_earlier(self) -> Iterator["_Phase"]:
        yield self
        for phase in self.inputs:
            yield from phase.with_earlier()


class _Lead(NamedTuple):
    """A phase that ended more than `seconds` sooner would wait for the branch of `rival`."""

    seconds: float
    rival: str


def phases_of(last: Sequence[TimedOperator]) -> dict[PhaseKey, PhaseTotals]:
    """Takes the operators that give the dataset's output. Each moment counts for one phase."""
    if not last:
        return {}
    path = list(_critical_path(whole := _phase_from(last)))
    # A listing goes on while the first files are read, and by then it holds nothing up.
    path.sort(key=lambda step: step[0].operators[0].is_listing)
    on_path = [phase for phase, _ in path]
    beside = [(phase, None) for phase in whole.with_earlier() if phase not in on_path]
    phases, spans, counted_s = {}, list[Span](), 0.0
    for phase, lead in [*path, *beside]:
        spans += [span for operator in phase.operators for span in operator.spans]
        seconds = max(0.0, covered_s(spans) - counted_s)
        counted_s += seconds
        stages = tuple(stage for operator in phase.operators for stage in operator.stages)
        key = PhaseKey(stages, is_critical=phase in on_path, rival=lead.rival if lead else None)
        phases[key] = PhaseTotals(seconds=seconds, lead_s=lead.seconds if lead else 0.0)
    return phases


def _phase_from(last: Sequence[TimedOperator]) -> _Phase:
    operators, inputs = list(last), list[_Phase]()
    for operator in last:
        for feeding in operator.inputs:
            phase = _phase_from([feeding])
            if feeding.is_listing or feeding.ended <= operator.began:
                inputs.append(phase)
            else:
                operators, inputs = phase.operators + operators, inputs + phase.inputs
    return _Phase(operators, inputs)


def _critical_path(
    phase: _Phase, lead: _Lead | None = None
) -> Iterator[tuple[_Phase, _Lead | None]]:
    """Goes back from a phase, always to the input that ended last."""
    yield phase, lead
    if not phase.inputs:
        return
    latest, *others = sorted(phase.inputs, key=lambda earlier: -earlier.ended)
    if others:
        here = _Lead(latest.ended - others[0].ended, rival=_longest_stage(others[0]))
        lead = min(lead or here, here)
    yield from _critical_path(latest, lead)


def _longest_stage(branch: _Phase) -> str:
    operators = (operator for phase in branch.with_earlier() for operator in phase.operators)
    return max(operators, key=lambda operator: covered_s(operator.spans)).stages[-1]
