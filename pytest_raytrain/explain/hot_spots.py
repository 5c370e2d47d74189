"""Which of the user's functions a slowdown comes from, where two profiles single one out.

A profile says how many threads were in a function, and the gate's own rounds how long a row took.
Their product is the function's time a row, whatever the machine's speed while it was profiled.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import variance

from pytest_raytrain.model.profile import HotSpot, Profile, Stack
from pytest_raytrain.model.result import Decision, Result
from pytest_raytrain.process.stacks.samples import INTERVAL_S

_Key = Callable[[Stack], Hashable]

# A figure is clear if it exceeds this many standard errors.
_ERRORS = 2.5
# A function must explain this part of the slowdown if it takes more of the time than it did.
_EXPLAINS = 0.3
# It must explain this part if it only keeps its share, as one does that is nearly all of the work.
_EXPLAINS_ALONE = 0.7
# A further function is named if it has this part of the first's figure.
_RIVAL = 0.5
_MOST_NAMED = 3


@dataclass(frozen=True)
class Side:
    profile: Profile
    s_per_row: float
    """The whole work takes this long for a row."""

    def cost(self, stacks: list[Stack]) -> float:
        return self.profile.threads(stacks) * self.s_per_row

    def error(self, stacks: list[Stack]) -> float:
        """Returns the standard error of their threads, which is at least that of sampling."""
        spans = self.profile.spans
        threads = [
            sum(stack.seconds[place] for stack in stacks) / span for place, span in enumerate(spans)
        ]
        between_spans = variance(threads) / len(spans) if len(spans) > 2 else 0.0
        share = min(self.profile.threads(stacks), 0.5)
        return math.sqrt(max(share * (1 - share) * INTERVAL_S / sum(spans), between_spans))


def sides(result: Result) -> tuple[Side | None, Side | None]:
    """Returns the baseline's side and today's. A row's time differs by the gate's change."""
    profile, rate = result.observed.profile, result.figures.rows_per_s
    if not (profile and rate):
        return None, None
    now = Side(profile, 1 / rate)
    baseline, change = result.decision.baseline, result.decision.change
    if not (baseline and baseline.profile) or change is None:
        return None, now
    return Side(baseline.profile, now.s_per_row * (1 + change)), now


def has_slowed(decision: Decision) -> bool:
    """Returns whether the throughput regressed, and not only a gated metric."""
    drop = -(decision.change or 0.0)
    return decision.verdict == "regressed" and drop > (decision.tolerance or 0.0)


def named(result: Result, stage: str | None) -> list[HotSpot]:
    """Returns the functions to name for a judged result. `stage` is the one to blame, if any."""
    before, now = sides(result)
    if now is None:
        return []
    if not has_slowed(result.decision):
        return largest(now, None)
    if before:
        # A plain function has no stages, and is all one step.
        return grown(before, now, stage or (None if result.diagnosis.stages else "step"))
    return largest(now, stage) if stage or not result.diagnosis.stages else []


def grown(before: Side, now: Side, stage: str | None) -> list[HotSpot]:
    """Returns the functions that grew, the most first. `stage` is the one to blame, if any."""
    # Whoever waits for a slowed thread or task grows as much as that does, so waits come second.
    for roles in (["works"], ["works", "awaits"]):
        old = [stack for stack in before.profile.stacks if stack.role in roles]
        new = [stack for stack in now.profile.stacks if stack.role in roles]
        functions = _Growth(before=before, now=now, old=old, new=new).split(_function)
        clear = [growth for growth in functions if growth.is_clear]
        culprits = [growth for growth in clear if growth.has_risen and growth.explains > _EXPLAINS]
        if stage and not culprits:
            culprits = [growth for growth in clear if growth.explains_alone(stage)]
        if culprits:
            first, *others = sorted(culprits, key=lambda growth: -growth.rise)[:_MOST_NAMED]
            rivals = [growth for growth in others if growth.rise >= _RIVAL * first.rise]
            return [growth.hot_spot() for growth in (first, *rivals)]
    return []


def largest(now: Side, stage: str | None) -> list[HotSpot]:
    """Returns the functions in which that stage spends its time, or else the whole work does."""
    busy = [stack for stack in now.profile.stacks if stack.role != "idles"]
    functions = _grouped((stack for stack in busy if not stage or _is_in(stage, stack)), _function)
    ranked = sorted(functions.values(), key=now.cost, reverse=True)[:_MOST_NAMED]
    spots = []
    for stacks in ranked:
        is_clear = now.profile.threads(stacks) > _ERRORS * now.error(stacks)
        if is_clear and now.cost(stacks) >= _RIVAL * now.cost(ranked[0]):
            line = max(_grouped(stacks, _source).values(), key=now.cost)[0].lines[-1]
            spots.append(HotSpot(**dict(line), s_per_row=now.cost(stacks)))
    return spots


@dataclass(frozen=True, kw_only=True)
class _Growth:
    """The stacks of one piece of code, such as a function or a line, on both sides."""

    before: Side
    now: Side
    old: list[Stack]
    new: list[Stack]

    def split(self, key: _Key) -> list["_Growth"]:
        """Returns a part for each of today's keys. A new key takes over what the gone ones cost."""
        old, new = _grouped(self.old, key), _grouped(self.new, key)
        gone = [stack for stack in self.old if key(stack) not in new]
        return [replace(self, old=old.get(name, gone), new=stacks) for name, stacks in new.items()]

    @property
    def gain(self) -> float:
        return self.now.cost(self.new) - self.before.cost(self.old)

    @property
    def is_clear(self) -> bool:
        return self.gain > _ERRORS * self._error * self.now.s_per_row

    @property
    def explains(self) -> float:
        return self.gain / self._lanes / (self.now.s_per_row - self.before.s_per_row)

    def explains_alone(self, stage: str) -> bool:
        return self.explains > _EXPLAINS_ALONE and any(_is_in(stage, stack) for stack in self.new)

    @property
    def has_risen(self) -> bool:
        """A gain is not enough: a stage that computes more slows all that share its cores."""
        return any(code._more_threads > _ERRORS * code._error for code in (self, self._line))

    @property
    def rise(self) -> float:
        return max(self._more_threads, self._line._more_threads) / self._lanes

    def hot_spot(self) -> HotSpot:
        line, cost_before = self._line.new[0].lines[-1], self.before.cost(self.old)
        return HotSpot(**dict(line), s_per_row=self.now.cost(self.new), baseline=cost_before)

    @cached_property
    def _line(self) -> "_Growth":
        """Returns the line that grew most. Lines are matched by their text."""
        return max(self.split(_source), key=lambda line: line.gain)

    @property
    def _more_threads(self) -> float:
        return self.now.profile.threads(self.new) - self.before.profile.threads(self.old)

    @property
    def _error(self) -> float:
        return math.hypot(self.before.error(self.old), self.now.error(self.new))

    @property
    def _lanes(self) -> float:
        """Returns how many tasks or ranks run this code side by side."""
        roots = {stack.lines[0].owner for stack in self.new}
        under = [stack for stack in self.now.profile.stacks if stack.lines[0].owner in roots]
        return max(1.0, self.now.profile.threads(under))


def _is_in(stage: str, stack: Stack) -> bool:
    """Ray Data names an operator after its function or class, as in `MapBatches(Model)`."""
    if operators := re.findall(r"\w+\((.+?)\)", stage):
        names = {name for line in stack.lines for name in line.function.split(".")}
        return any(operator.rpartition(".")[2] in names for operator in operators)
    return stack.stage == ("step" if stage == "outside the loop" else stage)


def _function(stack: Stack) -> tuple[str, str]:
    return stack.lines[-1].owner


def _source(stack: Stack) -> str | int:
    return stack.lines[-1].source or stack.lines[-1].line


def _grouped(stacks: Iterable[Stack], key: _Key) -> dict[Hashable, list[Stack]]:
    groups = defaultdict(list)
    for stack in stacks:
        groups[key(stack)].append(stack)
    return dict(groups)
