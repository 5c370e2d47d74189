"""Audits which rows the final model was trained on, epoch by epoch."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults.epochs import Epoch, kept_epochs
from pytest_raytrain.faults.timeline import Timeline


@dataclass(frozen=True)
class EpochAudit:
    """One pass over the data, in the history that the final model kept."""

    rows: int
    lost: list[Hashable]
    repeated: list[Hashable]
    left_out: list[Hashable]
    """These are missing by design, such as the remainder of `drop_last` or of an equal split."""


@dataclass(frozen=True)
class Ledger:
    epochs: list[EpochAudit]
    knows_every_row: bool
    knows_which_epoch: bool = True
    """This is false if only some of several restarts can have skipped or redone an epoch."""


@dataclass(frozen=True)
class Expected:
    """What the test says of a sound fit."""

    rows: Collection[Hashable] | None = None
    epochs: int | None = None
    left_out: int = 0


def audit(timeline: Timeline, expected: Expected) -> Ledger | None:
    """Returns None if a batch came without ids."""
    epochs = kept_epochs(timeline)
    if len(epochs) < (expected.epochs or 0):
        apart = kept_epochs(timeline, restarts_go_on=False)
        epochs = apart if len(apart) <= (expected.epochs or 0) else epochs
    if any(draw.ids is None for epoch in epochs for draw in epoch.draws):
        return None
    all_rows, is_told = _all_rows(timeline, expected.rows), expected.rows is not None
    counts = [Counter(row for draw in epoch.draws for row in draw.ids or ()) for epoch in epochs]
    missing = [all_rows - count.keys() for count in counts]
    batch = _droppable_batch(epochs)
    rows_a_step = max(epoch.ranks for epoch in epochs) * batch
    # What an epoch without a fault leaves out shows how many rows any epoch may.
    usual = [
        absent
        for epoch, absent in zip(epochs, missing, strict=True)
        if not epoch.disturbed
        and (
            len(absent) < rows_a_step
            or (epoch.before_faults and not is_told)
            or (epoch.abandoned and epoch is not epochs[-1])
        )
    ]
    always_absent = set.intersection(*usual) if usual else set()
    knows_every_row = is_told or bool(usual)
    allowed = max([expected.left_out, 0 if knows_every_row else rows_a_step - 1, *map(len, usual)])
    # A loop that stops at a number of steps leaves out the rest of its last epoch, on purpose.
    has_stopped = epochs[-1].abandoned and not any(epoch.abandoned for epoch in epochs[:-1])
    audits = []
    for epoch, count, absent in zip(epochs, counts, missing, strict=True):
        remainder = 0
        if is_told or epoch.rows_before_resize:
            # After a resize, the new ranks split either the whole epoch or what was left of it.
            splits = [len(all_rows), len(all_rows) - epoch.rows_before_resize]
            remainder = max(rows % (epoch.ranks * batch) for rows in splits)
        by_design = len(absent) <= max(allowed, remainder) or (has_stopped and epoch is epochs[-1])
        lost = set() if by_design else absent - always_absent
        repeated = _repeated(count, rows=len(all_rows), ranks=epoch.ranks)
        audits.append(_audit(count.total(), lost=lost, repeated=repeated, left_out=absent - lost))

    # What follows puts the audits in line with the number of epochs that the test expects.
    skipped = _audit(0, lost=all_rows - always_absent, left_out=always_absent)
    surplus = 0 if expected.epochs is None else len(epochs) - expected.epochs
    restarts = [n for n, epoch in enumerate(epochs, 1) for _ in range(epoch.restarts_after)]
    per_restart, unexplained = divmod(abs(surplus), len(restarts) or 1)
    if restarts and not unexplained and surplus <= min(restarts) * len(restarts):
        # Every restart skipped, or redid, the same number of epochs.
        for place in reversed(restarts):
            if surplus < 0:
                audits[place:place] = [skipped] * per_restart
            elif redone := audits[place : place + per_restart]:
                del audits[place : place + per_restart]
                for number, second in enumerate(redone, place - per_restart):
                    audits[number] = _done_twice(audits[number], second, all_rows)
    elif surplus < 0:  # The fit ended too early.
        audits += [skipped] * -surplus
    else:  # The fit went on for too long.
        for number in range(len(epochs) - surplus, len(epochs)):
            audits[number] = _audit(audits[number].rows, repeated=counts[number])
    return Ledger(audits, knows_every_row=knows_every_row, knows_which_epoch=not unexplained)


def _audit(
    rows: int,
    *,
    lost: Iterable[Hashable] = (),
    repeated: Iterable[Hashable] = (),
    left_out: Iterable[Hashable] = (),
) -> EpochAudit:
    return EpochAudit(rows, _sorted(lost), _sorted(repeated), _sorted(left_out))


def _done_twice(first: EpochAudit, second: EpochAudit, all_rows: set[Hashable]) -> EpochAudit:
    """Joins two passes that were both the same epoch."""
    absent = [{*audit.lost, *audit.left_out} for audit in (first, second)]
    repeated = all_rows - absent[0] - absent[1] | {*first.repeated, *second.repeated}
    never = absent[0] & absent[1]
    lost = never & {*first.lost, *second.lost}
    return _audit(first.rows + second.rows, lost=lost, repeated=repeated, left_out=never - lost)


def _droppable_batch(epochs: Sequence[Epoch]) -> int:
    """Returns the batch size if the loader may use `drop_last`, and otherwise 1."""
    calm = [epoch for epoch in epochs if not epoch.disturbed] or epochs
    sizes = {len(draw.ids or ()) for epoch in calm for draw in epoch.draws}
    return max(1, *sizes) if len(sizes) == 1 else 1


def _all_rows(timeline: Timeline, told: Collection[Hashable] | None) -> set[Hashable]:
    seen = {row for track in timeline.tracks for draw in track.draws for row in draw.ids or ()}
    if told is None:
        return seen
    if unknown := seen.difference(told):
        raise RaytrainError(
            f"The batches held {len(unknown):,} ids that are not among rows=, "
            f"such as {_sorted(unknown)[0]!r}."
        )
    return set(told)


def _repeated(counts: Counter[Hashable], *, rows: int, ranks: int) -> set[Hashable]:
    extra = counts.total() - len(counts)
    if len(counts) == rows and extra == -rows % ranks:
        return set()  # A DistributedSampler pads its shards to one length with this many rows.
    return {row for row, count in counts.items() if count > 1}


def _sorted(ids: Iterable[Hashable]) -> list[Hashable]:
    try:
        return sorted(ids)  # type: ignore[type-var]
    except TypeError:
        return sorted(ids, key=repr)
