"""The epochs that the final model kept, pieced together from its attempts. Pure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_raytrain.faults.timeline import Attempt, DrawnBatch, RankProgress, Timeline


@dataclass
class Epoch:
    draws: list[DrawnBatch]
    ranks: int
    """At its end."""
    rows_before_resize: int = 0
    """Those drawn before an elastic trainer changed to that many ranks."""
    abandoned: bool = False
    """Whether a rank left its loop before the batches ran out."""
    disturbed: bool = False
    """Whether a fault or a restart fell in it."""
    before_faults: bool = False
    restarts_after: int = 0
    """How many kept attempts took over in it or at its end."""


def kept_epochs(timeline: Timeline, *, restarts_go_on: bool = True) -> list[Epoch]:
    """Unless `restarts_go_on` with an unfinished epoch, each begins a new one."""
    epochs: list[Epoch] = []
    unfinished = False
    for attempt, marks in timeline.kept():
        passes = _passes(attempt, marks)
        if epochs:
            epochs[-1].restarts_after += 1
        if not passes:
            continue
        # A loop may resume at an epoch's end by going over what is left of it, which is nothing.
        if (unfinished and restarts_go_on) or (epochs and not passes[0].draws):
            rest = passes.pop(0)
            if rest.draws and (rest.ranks != epochs[-1].ranks or epochs[-1].rows_before_resize):
                epochs[-1].rows_before_resize = sum(len(d.ids or ()) for d in epochs[-1].draws)
                epochs[-1].ranks = rest.ranks
            epochs[-1].draws += rest.draws
            epochs[-1].abandoned = rest.abandoned
        epochs += passes
        unfinished = attempt is not timeline.attempts[-1] and _left_mid_epoch(attempt, marks)
        if unfinished:
            epochs[-1].disturbed, epochs[-1].abandoned = True, False
    restarts = [min(one.began for one in later.tracks.values()) for later in timeline.attempts[1:]]
    moments = [*restarts, *(firing.at for firing in timeline.firings.values())]
    ends = [max((draw.at for draw in epoch.draws), default=-math.inf) for epoch in epochs]
    for moment in moments:
        if hit := next((one for one, end in zip(epochs, ends, strict=True) if end >= moment), None):
            hit.disturbed = True
    for epoch in epochs:
        if epoch.disturbed:
            break
        epoch.before_faults = True
    return epochs


def _passes(attempt: Attempt, marks: Mapping[int, RankProgress]) -> list[Epoch]:
    passes = [Epoch([], len(marks)) for _ in range(max(mark.passes for mark in marks.values()))]
    for rank, mark in marks.items():
        track = attempt.tracks[rank]
        for draw in track.draws[: mark.steps]:
            passes[draw.in_pass].draws.append(draw)
        for number in set(range(mark.passes)) - track.exhausted:
            passes[number].abandoned = True
    return passes


def _left_mid_epoch(attempt: Attempt, marks: Mapping[int, RankProgress]) -> bool:
    """A checkpoint inside the loop may follow its last batch. What came next tells."""
    tracks = [(attempt.tracks[rank], mark) for rank, mark in marks.items() if mark.mid_pass]
    if any(
        draw.in_pass < mark.passes
        for track, mark in tracks
        for draw in track.draws[mark.steps : mark.steps + 1]
    ):
        return True
    over = (
        mark.passes - 1 in track.exhausted
        or track.passes > mark.passes
        or any(one.passes == mark.passes and not one.mid_pass for one in track.marks)
        for track, mark in tracks
    )
    return bool(tracks) and not any(over)
