"""Says why a fit under faults proved nothing, or did not recover."""

from collections.abc import Iterator

from pytest_raytrain.faults.cost import blamed
from pytest_raytrain.faults.plan import DELAYED, NODE_LOSSES
from pytest_raytrain.faults.timeline import Timeline
from pytest_raytrain.measure.ranks.metered import NOT_METERED
from pytest_raytrain.text import plural

_NO_CHANCE = {
    **dict.fromkeys(
        NODE_LOSSES, "no worker ran on a node that may die; the driver's and the head are spared"
    ),
    "add_node": "the trainer already had as many workers as it may",
    "kill_during_checkpoint": "that rank reported no checkpoint from then on",
    "kill_data_task": "no Ray Data task of the dataset ran from then on",
    "s3_outage": "nothing used the store from then on",
    "s3_slowdown": "nothing used the store from then on",
    "s3_errors": "nothing used proxied_s3_store from then on",
}
_TOO_LATE = {
    "preempt": "training ended before the notice ran out",
    "add_node": "training ended before Ray Train took up the new node, for which it looks every "
    "ScalingConfig.elastic_resize_monitor_interval_s",
}


def unfired(timeline: Timeline) -> Iterator[str]:
    """Yields a sentence for each fault that had no effect on a fit which has returned."""
    if not any(track.passes for track in timeline.tracks):
        yield NOT_METERED
        return
    for number, fault in enumerate(timeline.faults):
        firing = timeline.firings.get(number)
        if firing is None:
            rank = fault.rank or 0
            steps = max(timeline.step_reached(attempt, rank) for attempt in timeline.attempts)
            why = f"rank {rank} made {plural(steps, 'step')}, which count from 0"
            # A checkpoint can follow the last step, whereas other faults need a further batch.
            last_chance = steps if fault.kind == "kill_during_checkpoint" else steps - 1
            if fault.step <= last_chance:
                why = _NO_CHANCE.get(fault.kind, "other faults took each of its chances")
            yield f"{fault} never fired: {why}."
        elif firing.misfire:
            yield f"{fault} could not be carried out: {firing.misfire}"
        elif fault.kind in _TOO_LATE and timeline.attempts[-1].fatal is firing:
            yield f"{fault} had no effect: {_TOO_LATE[fault.kind]}."


def ignored_checkpoint(timeline: Timeline) -> str | None:
    """Describes a restart that began afresh. That loses no row, so the ledger would not tell."""
    for number, attempt in enumerate(timeline.attempts):
        earlier = [saved for saved in timeline.checkpoints.values() if saved.attempt < number]
        has_trained = any(track.passes for track in attempt.tracks.values())
        if earlier and has_trained and not attempt.resumed_from:
            return (
                f"After restart {number}, the train function began training without "
                "ray.train.get_checkpoint(), although there was a checkpoint from step "
                f"{timeline.steps_at(max(earlier), 0)}. Load it before the first metered batch."
            )
    return None


def not_recovered(timeline: Timeline, max_failures: int, reason: str) -> str:
    """`reason` is what ended the fit, as Ray or the deadline tells it."""
    fired = [firing.fault for firing in timeline.firings.values()]
    last = blamed(timeline, len(timeline.attempts) - 1) if timeline.attempts else None
    # Ray does not count a preemption or a resize against max_failures.
    failures = sum(
        bool(attempt.failure) and not (attempt.fatal and attempt.fatal.fault.kind in DELAYED)
        for attempt in timeline.attempts
    )
    if last and 0 <= max_failures < failures:
        why = f"it was failure {failures}, and max_failures is {max_failures}"
        lines = [f"Training did not recover from {last.fault}: {why}."]
    else:
        lines = [f"Training did not recover after {fired[-1]}."]
    if path := timeline.latest_checkpoint:
        step = timeline.steps_at(timeline.checkpoints[path], 0)
        lines.append(f"The last good checkpoint is from step {step}: {path}")
    else:
        lines.append("It had saved no checkpoint.")
    lines += ["", reason]
    # Where restoring fails again and again, the fit's own error is only its deadline.
    for number, attempt in reversed(list(enumerate(timeline.attempts))):
        if attempt.failure and not blamed(timeline, number) and attempt.failure not in reason:
            lines += ["", f"Attempt {number + 1} failed by itself:", attempt.failure]
            break
    return "\n".join(lines)
