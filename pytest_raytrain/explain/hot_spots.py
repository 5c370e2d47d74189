"""Which of the user's functions a slowdown comes from, where two profiles single one out.

A profile says how many threads were in a function, and the gate's own rounds how long a row took.
Their product is the function's time a row, whatever the machine's speed while it was profiled.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import variance
from typing import TypeVar

from pytest_raytrain.model.profile import HotSpot, Profile, Stack
from pytest_raytrain.model.result import Result
from pytest_raytrain.process.stack_samples import INTERVAL_S

K = TypeVar("K", bound=Hashable)

_ERRORS = 2.5
# The part of the slowdown that a function must explain: if it takes more of the time than it did,
# and if it only keeps its part, as one does that is nearly all of the work.
_EXPLAINS, _EXPLAINS_ALONE = 0.3, 0.7
# A further function is named if it has this part of the first's figure.
_RIVAL = 0.5
_MOST = 3


@dataclass(frozen=True)
class Side:
    profile: Profile
    s_per_row: float
    """Of the whole work."""

    def cost(self, stacks: list[Stack]) -> float:
        return self.profile.threads(stacks) * self.s_per_row

    def error(self, stacks: list[Stack]) -> float:
        """Of their threads: from span to span, and at least that of counting the samples."""
        spans = self.profile.spans
        each = [sum(one.seconds[at] for one in stacks) / span for at, span in enumerate(spans)]
        part = min(self.profile.threads(stacks), 0.5)
        counting = part * (1 - part) * INTERVAL_S / sum(spans)
        return math.sqrt(max(counting, variance(each) / len(each) if len(each) > 2 else 0.0))


def sides(result: Result) -> tuple[Side | None, Side | None]:
    """The baseline's side and this one. A row's time differs between them by the gate's change."""
    if not (result.observed.profile and result.figures.rows_per_s):
        return None, None
    now = Side(result.observed.profile, 1 / result.figures.rows_per_s)
    if (
        not (result.decision.baseline and result.decision.baseline.profile)
        or result.decision.change is None
    ):
        return None, now
    return Side(result.decision.baseline.profile, now.s_per_row * (1 + result.decision.change)), now


def has_slowed(result: Result) -> bool:
    """Whether its throughput regressed, and not only a gated metric."""
    return result.decision.verdict == "regressed" and -(result.decision.change or 0.0) > (
        result.decision.tolerance or 0.0
    )


def named(result: Result, stage: str | None) -> list[HotSpot]:
    """The functions to name for a judged result. `stage` is the one that is to blame, if any."""
    before, now = sides(result)
    if now is None:
        return []
    if not has_slowed(result):
        return largest(now, None)
    if before:
        # A plain function has no stages, and is all one step.
        return grown(before, now, stage or (None if result.diagnosis.stages else "step"))
    return largest(now, stage) if stage or not result.diagnosis.stages else []


def grown(before: Side, now: Side, stage: str | None) -> list[HotSpot]:
    """The largest first. `stage` is the one that the stages' own times blame, if any."""
    # Whoever waits for a slowed thread or task grows as much as that does.
    for roles in (["works"], ["works", "awaits"]):
        old, new = (
            _grouped((s for s in side.profile.stacks if s.role in roles), _function)
            for side in (before, now)
        )
        # A function under a new name takes over what the gone ones cost.
        gone = [stack for name, stacks in old.items() if name not in new for stack in stacks]
        each = [_Growth(before, now, old.get(name, gone), stacks) for name, stacks in new.items()]
        clear = [one for one in each if one.is_clear]
        found = [one for one in clear if one.has_risen and one.explains > _EXPLAINS] or [
            one
            for one in clear
            if one.explains > _EXPLAINS_ALONE and stage and any(_is_in(stage, s) for s in one.new)
        ]
        if found:
            found.sort(key=lambda one: -one.rise)
            rivals = [one for one in found[1:_MOST] if one.rise >= _RIVAL * found[0].rise]
            return [one.hot_spot() for one in (found[0], *rivals)]
    return []


def largest(now: Side, stage: str | None) -> list[HotSpot]:
    """Where that stage spends its time, or else the whole work."""
    busy = (one for one in now.profile.stacks if one.role != "idles")
    functions = _grouped((one for one in busy if not stage or _is_in(stage, one)), _function)
    ranked = sorted(functions.values(), key=now.cost, reverse=True)[:_MOST]
    found = []
    for stacks in ranked:
        is_clear = now.profile.threads(stacks) > _ERRORS * now.error(stacks)
        if is_clear and now.cost(stacks) >= _RIVAL * now.cost(ranked[0]):
            line = max(_grouped(stacks, _source).values(), key=now.cost)[0].lines[-1]
            found.append(HotSpot(**dict(line), s_per_row=now.cost(stacks)))
    return found


@dataclass(frozen=True)
class _Growth:
    """One function's stacks on both sides."""

    before: Side
    now: Side
    old: list[Stack]
    new: list[Stack]

    @property
    def gain(self) -> float:
        return self.now.cost(self.new) - self.before.cost(self.old)

    @property
    def is_clear(self) -> bool:
        return self.gain > _ERRORS * self._error * self.now.s_per_row

    @property
    def explains(self) -> float:
        return self.gain / self._lanes / (self.now.s_per_row - self.before.s_per_row)

    @property
    def has_risen(self) -> bool:
        """Where stages share the cores, one that computes more makes all take longer alike."""
        return any(one._more_threads > _ERRORS * one._error for one in (self, self._line))

    @property
    def rise(self) -> float:
        return max(self._more_threads, self._line._more_threads) / self._lanes

    def hot_spot(self) -> HotSpot:
        line, was = self._line.new[0].lines[-1], self.before.cost(self.old)
        return HotSpot(**dict(line), s_per_row=self.now.cost(self.new), baseline=was)

    @cached_property
    def _line(self) -> "_Growth":
        """The one that grew most. Lines are matched by their text."""
        old, new = _grouped(self.old, _source), _grouped(self.new, _source)
        gone = [stack for text, stacks in old.items() if text not in new for stack in stacks]
        each = [_Growth(self.before, self.now, old.get(text, gone), new[text]) for text in new]
        return max(each, key=lambda one: one.gain)

    @property
    def _more_threads(self) -> float:
        return self.now.profile.threads(self.new) - self.before.profile.threads(self.old)

    @property
    def _error(self) -> float:
        return math.hypot(self.before.error(self.old), self.now.error(self.new))

    @property
    def _lanes(self) -> float:
        """The tasks or ranks that run it side by side."""
        roots = {stack.lines[0].owner for stack in self.new}
        under = [stack for stack in self.now.profile.stacks if stack.lines[0].owner in roots]
        return max(1.0, self.now.profile.threads(under))


def _is_in(stage: str, stack: Stack) -> bool:
    """Ray Data names an operator after its function or class, as in `MapBatches(Model)`."""
    if operators := re.findall(r"\w+\((.+?)\)", stage):
        names = {name for line in stack.lines for name in line.function.split(".")}
        return any(one.rpartition(".")[2] in names for one in operators)
    return stack.stage == ("step" if stage == "outside the loop" else stage)


def _function(stack: Stack) -> tuple[str, str]:
    return stack.lines[-1].owner


def _source(stack: Stack) -> str | int:
    return stack.lines[-1].source or stack.lines[-1].line


def _grouped(stacks: Iterable[Stack], key: Callable[[Stack], K]) -> dict[K, list[Stack]]:
    groups = defaultdict(list)
    for stack in stacks:
        groups[key(stack)].append(stack)
    return dict(groups)
