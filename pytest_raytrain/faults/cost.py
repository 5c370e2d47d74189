"""What each fault cost, and the fit as a whole. Pure."""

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
    """The one that it fired at."""
    at_s: float
    """Since training began."""
    recovery_s: float
    """Until the first new step. After a restart, the sum of the five parts below."""
    restarted: bool = False
    detect_s: float = 0.0
    restart_s: float = 0.0
    download_s: float = 0.0
    load_s: float = 0.0
    replay_s: float = 0.0
    steps_lost: int = 0
    first_batch_s: float = 0.0
    """The part of `replay_s` until every rank had a batch."""
    lead_s: float = 0.0
    """For how long training went on before `at_s`, after a notice or beside a new node."""
    workers_before: int | None = None
    workers_after: int | None = None
    failed_requests: int = 0
    rows_per_s_before: float | None = None
    rows_per_s_after: float | None = None


@dataclass(frozen=True)
class Totals:
    """Of the history that the final model kept, over the time of all attempts."""

    rows: int
    batches: int
    seconds: float
    goodput: float
    waited_s: float
    """For batches."""
    blocked_in_report_s: float | None = None
    """The mean of the reports with a checkpoint, on the rank where it is longest."""
    final_upload_s: float = 0.0
    rows_per_s_by_workers: dict[int, float] = field(default_factory=dict)


def totals(timeline: Timeline) -> Totals:
    kept = timeline.kept()
    draws = [
        draw
        for attempt, marks in kept
        for rank, mark in marks.items()
        for draw in attempt.tracks[rank].draws[: mark.steps]
    ]
    # The least of the ranks, since the others' steps include their wait for it.
    stepped = [[mark for mark in marks.values() if mark.steps] for _, marks in kept]
    productive = sum(min(mark.productive_s for mark in marks) for marks in stepped if marks)
    waited = sum(min(mark.waited_s for mark in marks) for marks in stepped if marks)
    seconds = _end(timeline) - _start(timeline)
    rows = sum(one.rows for one in draws)
    blocked: dict[int, list[float]] = defaultdict(list)
    for attempt in timeline.attempts:
        for rank, track in attempt.tracks.items():
            blocked[rank] += track.blocked_s
    return Totals(
        rows=rows,
        batches=len(draws),
        seconds=seconds,
        goodput=min(1, productive / seconds),
        waited_s=waited,
        blocked_in_report_s=max((fmean(one) for one in blocked.values() if one), default=None),
        final_upload_s=max(one.final_upload_s for one in timeline.attempts[-1].tracks.values()),
        rows_per_s_by_workers=_rates_by_workers(timeline),
    )


def _rates_by_workers(timeline: Timeline) -> dict[int, float]:
    """While all ranks of an attempt were drawing batches, whether or not those were kept."""
    rows: Counter[int] = Counter()
    seconds: dict[int, float] = defaultdict(float)
    for attempt in timeline.attempts:
        ranks = [track.draws for track in attempt.tracks.values() if track.draws]
        start = max((draws[0].at for draws in ranks), default=0.0)
        stop = min((draws[-1].at for draws in ranks), default=0.0)
        if stop > start:
            within = (one.rows for draws in ranks for one in draws if start < one.at <= stop)
            rows[len(attempt.tracks)] += sum(within)
            seconds[len(attempt.tracks)] += stop - start
    return {workers: rows[workers] / seconds[workers] for workers in sorted(rows)}


def costs(timeline: Timeline) -> list[FaultCost]:
    firings = sorted(timeline.firings.values(), key=lambda firing: firing.at)
    found = [_cost(timeline, firing) for firing in firings]
    draws = [draw for one in timeline.attempts for t in one.tracks.values() for draw in t.draws]
    # The calm stretches run from the first batch or a recovery, to the next fault or the end.
    recovered = [firing.at + cost.recovery_s for firing, cost in zip(firings, found, strict=True)]
    starts = accumulate([min((draw.at for draw in draws), default=math.inf), *recovered], max)
    rates = []
    for start, stop in zip(starts, [*(one.at for one in firings), _end(timeline)], strict=True):
        rows = sum(draw.rows for draw in draws if start <= draw.at < stop)
        rates.append(rows / (stop - start) if rows else None)
    return [
        replace(cost, rows_per_s_before=before, rows_per_s_after=after)
        for cost, (before, after) in zip(found, pairwise(rates), strict=True)
    ]


def blamed(timeline: Timeline, attempt: int) -> Firing | None:
    """The fault that ended this attempt, if it failed."""
    if fatal := timeline.attempts[attempt].fatal:
        return fatal
    suspects = [
        firing
        for firing in timeline.firings.values()
        if firing.attempt == attempt and _outlasts(timeline, firing)
    ]
    return max(suspects, key=lambda firing: firing.at, default=None)


def _outlasts(timeline: Timeline, firing: Firing) -> bool:
    """Whether no step followed it; or, after a task's death, no end of the pass."""
    track = timeline.attempts[firing.attempt].tracks.get(firing.rank)
    after = [draw for draw in track.draws if draw.at >= firing.until] if track else []
    if track and after and timeline.faults[firing.number].kind == "kill_data_task":
        return after[0].in_pass == track.passes - 1 and after[0].in_pass not in track.exhausted
    return not after


def _longest_stall(attempt: Attempt, since: float) -> float:
    """Between two batches of a rank, in the rest of the pass."""
    stalls = [0.0]
    for track in attempt.tracks.values():
        after = [draw for draw in track.draws if draw.at >= since]
        moments = [since, *(draw.at for draw in after if draw.in_pass == after[0].in_pass)]
        stalls += [later - earlier for earlier, later in pairwise(moments)]
    return max(stalls)


def _cost(timeline: Timeline, firing: Firing) -> FaultCost:
    attempt, later = timeline.attempts[firing.attempt], timeline.attempts[firing.attempt + 1 :]
    cost = FaultCost(
        fault=str(timeline.faults[firing.number]),
        step=firing.step,
        at_s=firing.at - _start(timeline),
        recovery_s=0.0,
        lead_s=firing.at - (firing.announced or firing.at),
        workers_before=len(attempt.tracks),
        workers_after=len(attempt.tracks),
        failed_requests=firing.failed_requests,
    )
    if not later or blamed(timeline, firing.attempt) is not firing:
        if timeline.faults[firing.number].kind == "kill_data_task":
            # Batches that were ready come first, so the next one says nothing.
            return replace(cost, recovery_s=_longest_stall(attempt, firing.at))
        draws = attempt.tracks[firing.rank].draws
        over = _end(timeline) if not later else attempt.noticed or firing.until
        end = next((draw.at for draw in draws if draw.at >= firing.until), over)
        return replace(cost, recovery_s=max(end, firing.until) - firing.at)

    new_step = timeline.reached(attempt, firing.rank)
    again, end = next(
        (one, back) for one in later if (back := _back_at(timeline, one, firing.rank, new_step))
    )
    tracks = again.tracks.values()
    began = max(track.began for track in tracks)
    ready = max(track.ready or 0.0 for track in tracks) or end
    # No step can be taken until every rank has a batch.
    first_batch = max([ready, *(track.draws[0].at for track in tracks if track.draws)])
    end = max(end, first_batch)
    moments = accumulate([firing.at, attempt.noticed or firing.at, began, ready, end], max)
    detect, restart, restore, replay = (after - before for before, after in pairwise(moments))
    download = min(restore, max(track.download_s for track in tracks))
    return replace(
        cost,
        recovery_s=detect + restart + restore + replay,
        restarted=True,
        detect_s=detect,
        restart_s=restart,
        download_s=download,
        load_s=restore - download,
        replay_s=replay,
        steps_lost=max(0, new_step - timeline.steps_at(again.resumed, firing.rank)),
        first_batch_s=first_batch - ready,
        workers_after=len(again.tracks),
    )


def _back_at(timeline: Timeline, attempt: Attempt, rank: int, step: int) -> float | None:
    """When this attempt took up that step, met the next fault, or had nothing left to do."""
    index = max(0, step - timeline.steps_at(attempt.resumed, rank))
    track = attempt.tracks.get(rank, attempt.tracks.get(0))
    if track and index < len(track.draws):
        return track.draws[index].at
    if attempt.fatal:
        return attempt.fatal.at
    return _end(timeline) if attempt is timeline.attempts[-1] else None


def _start(timeline: Timeline) -> float:
    """When the slowest rank first asked for a batch: starting the trainer is no fault's cost."""
    asked = ([t.ready for t in one.tracks.values() if t.ready] for one in timeline.attempts)
    first_firing = min((firing.at for firing in timeline.firings.values()), default=math.inf)
    return min(max(next(filter(None, asked))), first_firing)


def _end(timeline: Timeline) -> float:
    return max(track.returned or 0.0 for track in timeline.attempts[-1].tracks.values())
