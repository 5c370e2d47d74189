"""Which rows the final model was trained on, epoch by epoch. Pure."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults.history import Epoch, kept_epochs
from pytest_raytrain.faults.timeline import Timeline


@dataclass(frozen=True)
class EpochAudit:
    """One pass over the data, in the history that the final model kept."""

    rows: int
    lost: list[Hashable]
    repeated: list[Hashable]
    left_out: list[Hashable]
    """By design: the remainder of `drop_last`, or of an equal split."""


@dataclass(frozen=True)
class Ledger:
    epochs: list[EpochAudit]
    knows_every_row: bool


@dataclass(frozen=True)
class Expected:
    """What the test says of a sound fit."""

    rows: Collection[Hashable] | None = None
    epochs: int | None = None
    left_out: int = 0


def audit(timeline: Timeline, expected: Expected) -> Ledger | None:
    """None if a batch came without ids."""
    epochs = kept_epochs(timeline)
    if any(draw.ids is None for epoch in epochs for draw in epoch.draws):
        return None
    every, told = _every_row(timeline, expected.rows), expected.rows is not None
    counts = [Counter(row for draw in epoch.draws for row in draw.ids or ()) for epoch in epochs]
    missing = [every - count.keys() for count in counts]
    batch = _dropped_batch(epochs)
    unit = max(epoch.ranks for epoch in epochs) * batch
    # A loop that stops at a number of steps leaves out the rest of its last epoch, on purpose.
    stopped = epochs[-1].abandoned and not any(epoch.abandoned for epoch in epochs[:-1])
    # What an epoch without a fault leaves out shows how many rows any epoch may.
    usual = [
        gone
        for epoch, gone in zip(epochs, missing, strict=True)
        if not epoch.disturbed
        and (
            len(gone) < unit
            or (epoch.before_faults and not told)
            or (epoch.abandoned and epoch is not epochs[-1])
        )
    ]
    always = set.intersection(*usual) if usual else set()
    allowed = max([expected.left_out, 0 if told or usual else unit - 1, *map(len, usual)])
    audits = []
    for number, (epoch, count, gone) in enumerate(zip(epochs, counts, missing, strict=True)):
        # After a resize, the new ranks split either the whole epoch or what was left of it.
        splits = [len(every), len(every) - epoch.rows_before_resize]
        by_rule = max(rows % (epoch.ranks * batch) for rows in splits)
        if not told and not epoch.rows_before_resize:
            by_rule = 0
        by_design = len(gone) <= max(allowed, by_rule) or (stopped and epoch is epochs[-1])
        lost = set() if by_design else gone - always
        repeated = _repeated(count, len(every), epoch.ranks)
        if expected.epochs is not None and number >= expected.epochs:
            lost, repeated = set(), set(count)
        audits.append(EpochAudit(count.total(), *map(_sorted, (lost, repeated, gone - lost))))
    never_run = EpochAudit(0, _sorted(every - always), [], _sorted(always))
    audits += [never_run] * ((expected.epochs or 0) - len(audits))
    return Ledger(audits, knows_every_row=told or bool(usual))


def _dropped_batch(epochs: Sequence[Epoch]) -> int:
    """Where rows are left out by design, each rank's share is a multiple of this many."""
    calm = [epoch for epoch in epochs if not epoch.disturbed] or epochs
    sizes = {len(draw.ids or ()) for epoch in calm for draw in epoch.draws}
    may_drop_last = len(sizes) == 1
    return max(1, *sizes) if may_drop_last else 1


def _every_row(timeline: Timeline, rows: Collection[Hashable] | None) -> set[Hashable]:
    tracks = [track for attempt in timeline.attempts for track in attempt.tracks.values()]
    seen = {row for track in tracks for draw in track.draws for row in draw.ids or ()}
    if rows is None:
        return seen
    if strangers := seen.difference(rows):
        raise RaytrainError(
            f"The batches held {len(strangers):,} ids that are not among rows=, "
            f"such as {_sorted(strangers)[0]!r}."
        )
    return set(rows)


def _repeated(counts: Counter[Hashable], rows: int, ranks: int) -> set[Hashable]:
    """Apart from those with which a DistributedSampler pads its shards to one length."""
    extra = counts.total() - len(counts)
    if len(counts) == rows and extra == -rows % ranks:
        return set()
    return {row for row, count in counts.items() if count > 1}


def _sorted(ids: Iterable[Hashable]) -> list[Hashable]:
    found: Sequence[Hashable] = list(ids)
    try:
        return sorted(found)  # type: ignore[type-var]
    except TypeError:
        return sorted(found, key=repr)
