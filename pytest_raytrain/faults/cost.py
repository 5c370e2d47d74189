"""Works out from a timeline what each fault cost, and the totals of the fit."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from statistics import fmean

from pytest_raytrain.faults.timeline import Attempt, Firing, Timeline


@dataclass(frozen=True, kw_only=True)
class FaultCost:
    fault: str
    step: int
    at_s: float
    """The fault fired this long after training began."""
    recovery_s: float
    """This lasts until the first new step. After a restart it is the sum of the next five times."""
    restarted: bool = False
    detect_s: float = 0.0
    restart_s: float = 0.0
    download_s: float = 0.0
    load_s: float = 0.0
    replay_s: float = 0.0
    steps_lost: int = 0
    first_batch_s: float = 0.0
    """This is the part of `replay_s` until every rank had a batch."""
    lead_s: float = 0.0
    """Training went on for this long before `at_s`, after a notice or beside a new node."""
    workers_before: int | None = None
    workers_after: int | None = None
    failed_requests: int = 0
    rows_per_s_before: float | None = None
    rows_per_s_after: float | None = None


@dataclass(frozen=True)
class Totals:
    """The work that the final model kept, and the time that all attempts took."""

    rows: int
    batches: int
    seconds: float
    goodput: float
    waited_s: float
    blocked_in_report_s: float | None = None
    """This is the mean of the reports with a checkpoint, on the rank where that is longest."""
    final_upload_s: float = 0.0
    rows_per_s_by_workers: dict[int, float] = field(default_factory=dict)


def totals(timeline: Timeline) -> Totals:
    draws, productive_s, waited_s = [], 0.0, 0.0
    for attempt, ends in timeline.kept():
        for rank, end in ends.items():
            draws += attempt.tracks[rank].draws[: end.steps]
        # The rank with the least counts, since the others' steps include their wait for it.
        productive_s += min((end.productive_s for end in ends.values() if end.steps), default=0)
        waited_s += min((end.waited_s for end in ends.values() if end.steps), default=0)
    blocked_s: dict[int, list[float]] = defaultdict(list)
    for attempt in timeline.attempts:
        for rank, track in attempt.tracks.items():
            blocked_s[rank] += track.blocked_in_report_s
    seconds = _end(timeline) - _start(timeline)
    return Totals(
        rows=sum(draw.rows for draw in draws),
        batches=len(draws),
        seconds=seconds,
        goodput=min(1, productive_s / seconds),
        waited_s=waited_s,
        blocked_in_report_s=max(map(fmean, filter(None, blocked_s.values())), default=None),
        final_upload_s=max(track.final_upload_s for track in timeline.attempts[-1].tracks.values()),
        rows_per_s_by_workers=_rates_by_workers(timeline),
    )


def _rates_by_workers(timeline: Timeline) -> dict[int, float]:
    """Returns the rates while all ranks were drawing batches, whether or not those were kept."""
    rows: Counter[int] = Counter()
    seconds: dict[int, float] = defaultdict(float)
    for attempt in timeline.attempts:
        by_rank = [track.draws for track in attempt.tracks.values() if track.draws]
        start = max((draws[0].at for draws in by_rank), default=0.0)
        stop = min((draws[-1].at for draws in by_rank), default=0.0)
        if stop > start:
            within = (draw.rows for draws in by_rank for draw in draws if start < draw.at <= stop)
            rows[len(attempt.tracks)] += sum(within)
            seconds[len(attempt.tracks)] += stop - start
    return {workers: rows[workers] / seconds[workers] for workers in sorted(rows)}


def costs(timeline: Timeline) -> list[FaultCost]:
    firings = sorted(timeline.firings.values(), key=lambda firing: firing.at)
    unrated = [_cost(timeline, firing) for firing in firings]
    draws = [draw for track in timeline.tracks for draw in track.draws]
    # A rate is taken from the first batch or a recovery, to the next fault or the end.
    recovered = [firing.at + cost.recovery_s for firing, cost in zip(firings, unrated, strict=True)]
    starts = accumulate([min((draw.at for draw in draws), default=math.inf), *recovered], max)
    stops = [*(firing.at for firing in firings), _end(timeline)]
    rates = []
    for start, stop in zip(starts, stops, strict=True):
        rows = sum(draw.rows for draw in draws if start <= draw.at < stop)
        rates.append(rows / (stop - start) if rows else None)
    return [
        replace(cost, rows_per_s_before=before, rows_per_s_after=after)
        for cost, (before, after) in zip(unrated, pairwise(rates), strict=True)
    ]


def blamed(timeline: Timeline, attempt: int) -> Firing | None:
    """Returns the fault that ended this attempt, supposing that it failed."""
    if fatal := timeline.attempts[attempt].fatal:
        return fatal
    suspects = [
        firing
        for firing in timeline.firings.values()
        if firing.attempt == attempt and not _was_survived(timeline, firing)
    ]
    return max(suspects, key=lambda firing: firing.at, default=None)


def _was_survived(timeline: Timeline, firing: Firing) -> bool:
    """Returns whether a step followed the fault. After a task's death, the pass must also end."""
    track = timeline.attempts[firing.attempt].tracks.get(firing.rank)
    after = [draw for draw in track.draws if draw.at >= firing.until] if track else []
    if track and after and firing.fault.kind == "kill_data_task":
        return after[0].in_pass < track.passes - 1 or after[0].in_pass in track.exhausted_passes
    return bool(after)


def _longest_stall(attempt: Attempt, since: float) -> float:
    """Returns the longest time between two batches of a rank, in the rest of the pass."""
    stalls = [0.0]
    for track in attempt.tracks.values():
        after = [draw for draw in track.draws if draw.at >= since]
        moments = [since, *(draw.at for draw in after if draw.in_pass == after[0].in_pass)]
        stalls += [later - earlier for earlier, later in pairwise(moments)]
    return max(stalls)


def _cost(timeline: Timeline, firing: Firing) -> FaultCost:
    attempt = timeline.attempts[firing.attempt]
    is_last = attempt is timeline.attempts[-1]
    cost = FaultCost(
        fault=str(firing.fault),
        step=firing.step,
        at_s=firing.at - _start(timeline),
        recovery_s=0.0,
        lead_s=firing.at - (firing.announced_at or firing.at),
        workers_before=len(attempt.tracks),
        workers_after=len(attempt.tracks),
        failed_requests=firing.failed_requests,
    )
    if not is_last and blamed(timeline, firing.attempt) is firing:
        return _with_restart(cost, timeline, firing)
    if firing.fault.kind == "kill_data_task":
        # Batches that were ready come first, so the time until the next one says nothing.
        return replace(cost, recovery_s=_longest_stall(attempt, firing.at))
    draws = attempt.tracks[firing.rank].draws
    attempt_end = _end(timeline) if is_last else attempt.stopped_at or firing.until
    end = next((draw.at for draw in draws if draw.at >= firing.until), attempt_end)
    return replace(cost, recovery_s=max(end, firing.until) - firing.at)


def _with_restart(cost: FaultCost, timeline: Timeline, firing: Firing) -> FaultCost:
    """Splits the time from the fault until training is back at the step that it had reached."""
    failed = timeline.attempts[firing.attempt]
    new_step = timeline.step_reached(failed, firing.rank)
    restarted, end = next(
        (attempt, back_at)
        for attempt in timeline.attempts[firing.attempt + 1 :]
        if (back_at := _back_at(timeline, attempt, rank=firing.rank, step=new_step))
    )
    tracks = restarted.tracks.values()
    began = max(track.began_at for track in tracks)
    asked = max(track.first_asked_at or 0.0 for track in tracks) or end
    # No step can be taken until every rank has a batch.
    first_batch = max([asked, *(track.draws[0].at for track in tracks if track.draws)])
    moments = [firing.at, failed.stopped_at or firing.at, began, asked, max(end, first_batch)]
    # The running maximum keeps each part from being negative.
    parts = [after - before for before, after in pairwise(accumulate(moments, max))]
    detect_s, restart_s, restore_s, replay_s = parts
    download_s = min(restore_s, max(track.download_s for track in tracks))
    return replace(
        cost,
        recovery_s=sum(parts),
        restarted=True,
        detect_s=detect_s,
        restart_s=restart_s,
        download_s=download_s,
        load_s=restore_s - download_s,
        replay_s=replay_s,
        steps_lost=max(0, new_step - timeline.steps_at(restarted.resumed_from, firing.rank)),
        first_batch_s=first_batch - asked,
        workers_after=len(restarted.tracks),
    )


def _back_at(timeline: Timeline, attempt: Attempt, *, rank: int, step: int) -> float | None:
    """Returns when the attempt took up that step, met the next fault, or had nothing left to do."""
    index = max(0, step - timeline.steps_at(attempt.resumed_from, rank))
    track = attempt.tracks.get(rank, attempt.tracks.get(0))
    if track and index < len(track.draws):
        return track.draws[index].at
    if attempt.fatal:
        return attempt.fatal.at
    return _end(timeline) if attempt is timeline.attempts[-1] else None


def _start(timeline: Timeline) -> float:
    """Returns when the slowest rank first asked for a batch, since start-up is no fault's cost."""
    by_attempt = (
        [track.first_asked_at for track in attempt.tracks.values() if track.first_asked_at]
        for attempt in timeline.attempts
    )
    all_asked_at = next(max(moments) for moments in by_attempt if moments)
    return min([all_asked_at, *(firing.at for firing in timeline.firings.values())])


def _end(timeline: Timeline) -> float:
    return max(track.returned_at or 0.0 for track in timeline.attempts[-1].tracks.values())
