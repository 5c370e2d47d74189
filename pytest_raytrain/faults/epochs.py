"""Pieces together, from a fit's attempts, the epochs that the final model kept."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_raytrain.faults.timeline import Attempt, Draw, RankProgress, Timeline


@dataclass
class Epoch:
    ranks: int
    """If an elastic trainer was resized in the epoch, this is the new size."""
    draws: list[Draw] = field(default_factory=list)
    rows_before_resize: int = 0
    abandoned: bool = False
    """A rank left its loop before the batches ran out."""
    disturbed: bool = False
    """A fault or a restart fell in the epoch."""
    before_faults: bool = False
    restarts_after: int = 0
    """This many of the kept attempts took over in the epoch or at its end."""


def kept_epochs(timeline: Timeline, *, restarts_go_on: bool = True) -> list[Epoch]:
    """With `restarts_go_on`, a restart continues an unfinished epoch. Without, it begins anew."""
    epochs: list[Epoch] = []
    is_unfinished = False
    for attempt, ends in timeline.kept():
        passes = _passes(attempt, ends)
        if epochs:
            epochs[-1].restarts_after += 1
        if not passes:
            continue
        # A loop may resume at an epoch's end by going over what is left of it, which is nothing.
        if (is_unfinished and restarts_go_on) or (epochs and not passes[0].draws):
            epoch, rest = epochs[-1], passes.pop(0)
            if rest.draws and (rest.ranks != epoch.ranks or epoch.rows_before_resize):
                epoch.rows_before_resize = sum(len(draw.ids or ()) for draw in epoch.draws)
                epoch.ranks = rest.ranks
            epoch.draws += rest.draws
            epoch.abandoned = rest.abandoned
        epochs += passes
        is_unfinished = attempt is not timeline.attempts[-1] and _ends_mid_epoch(attempt, ends)
        if is_unfinished:
            epochs[-1].disturbed, epochs[-1].abandoned = True, False
    moments = [firing.at for firing in timeline.firings.values()]
    for restarted in timeline.attempts[1:]:
        moments.append(min(track.began_at for track in restarted.tracks.values()))
    for moment in moments:
        unfinished = (epoch for epoch in epochs if any(draw.at >= moment for draw in epoch.draws))
        if hit := next(unfinished, None):
            hit.disturbed = True
    for epoch in itertools.takewhile(lambda epoch: not epoch.disturbed, epochs):
        epoch.before_faults = True
    return epochs


def _passes(attempt: Attempt, ends: Mapping[int, RankProgress]) -> list[Epoch]:
    passes = [Epoch(ranks=len(ends)) for _ in range(max(end.passes for end in ends.values()))]
    for rank, end in ends.items():
        track = attempt.tracks[rank]
        for draw in track.draws[: end.steps]:
            passes[draw.in_pass].draws.append(draw)
        for number in set(range(end.passes)) - track.exhausted_passes:
            passes[number].abandoned = True
    return passes


def _ends_mid_epoch(attempt: Attempt, ends: Mapping[int, RankProgress]) -> bool:
    """A checkpoint inside the loop may follow the last batch, so what came after it decides."""
    in_loop = [(attempt.tracks[rank], end) for rank, end in ends.items() if end.mid_pass]
    for track, end in in_loop:
        if end.steps < len(track.draws) and track.draws[end.steps].in_pass < end.passes:
            return True
    for track, end in in_loop:
        moments = [*track.reports, track.at_return] if track.at_return else track.reports
        has_left_loop = any(then.passes == end.passes and not then.mid_pass for then in moments)
        if has_left_loop or end.passes - 1 in track.exhausted_passes or track.passes > end.passes:
            return False
    return bool(in_loop)
