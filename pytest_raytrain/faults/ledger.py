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
    knows_which_epoch: bool = True
    """Not where only some of several restarts can have skipped or redone one."""


@dataclass(frozen=True)
class Expected:
    """What the test says of a sound fit."""

    rows: Collection[Hashable] | None = None
    epochs: int | None = None
    left_out: int = 0


def audit(timeline: Timeline, expected: Expected) -> Ledger | None:
    """None if a batch came without ids."""
    epochs = kept_epochs(timeline)
    if len(epochs) < (expected.epochs or 0):
        apart = kept_epochs(timeline, restarts_go_on=False)
        epochs = apart if len(apart) <= (expected.epochs or 0) else epochs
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
    for epoch, count, gone in zip(epochs, counts, missing, strict=True):
        # After a resize, the new ranks split either the whole epoch or what was left of it.
        splits = [len(every), len(every) - epoch.rows_before_resize]
        by_rule = max(rows % (epoch.ranks * batch) for rows in splits)
        if not told and not epoch.rows_before_resize:
            by_rule = 0
        by_design = len(gone) <= max(allowed, by_rule) or (stopped and epoch is epochs[-1])
        lost = set() if by_design else gone - always
        repeated = _repeated(count, len(every), epoch.ranks)
        audits.append(EpochAudit(count.total(), *map(_sorted, (lost, repeated, gone - lost))))
    never_run = EpochAudit(0, _sorted(every - always), [], _sorted(always))
    surplus = 0 if expected.epochs is None else len(epochs) - expected.epochs
    restarts = [n for n, epoch in enumerate(epochs, 1) for _ in range(epoch.restarts_after)]
    each, unexplained = divmod(abs(surplus), len(restarts) or 1)
    if restarts and not unexplained and surplus <= min(restarts) * len(restarts):
        for place in reversed(restarts):
            if surplus < 0:
                audits[place:place] = [never_run] * each
            elif again := audits[place : place + each]:
                del audits[place : place + each]
                for number, second in enumerate(again, place - each):
                    audits[number] = _done_twice(audits[number], second, every)
    else:  # The fit ended too early or too late.
        audits += [never_run] * -surplus
        for number in range(len(epochs) - surplus, len(epochs)):
            audits[number] = EpochAudit(audits[number].rows, [], _sorted(counts[number]), [])
    return Ledger(audits, told or bool(usual), knows_which_epoch=not unexplained)


def _done_twice(first: EpochAudit, second: EpochAudit, every: set[Hashable]) -> EpochAudit:
    unseen = [{*audit.lost, *audit.left_out} for audit in (first, second)]
    repeated = every - unseen[0] - unseen[1] | {*first.repeated, *second.repeated}
    never = unseen[0] & unseen[1]
    lost = never & {*first.lost, *second.lost}
    return EpochAudit(first.rows + second.rows, *map(_sorted, (lost, repeated, never - lost)))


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
