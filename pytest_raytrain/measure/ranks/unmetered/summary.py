"""Chooses the logs and rounds that count, and says what was guessed for them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.ranks.rank_log import Evidence, RankLog, merged
from pytest_raytrain.measure.ranks.unmetered.held_meter import CHOOSE

NOTHING_DRAWN = (
    "The train function drew no batch from Ray Data or a DataLoader, and made no metered pass. "
    "If it has a loader of its own, loop over metered(batches)."
)
NO_ROUND_YET = (
    "No rank had begun a round. If it trains on a loader of its own, loop over metered(batches)."
)
_RESUMED = "It may also have resumed a finished run: give each trainer a new run name."
_BY = {Evidence.NAMES: "though no optimiser stepped", Evidence.STEPS: "going by the steps"}


def trusted(logs: Sequence[RankLog]) -> list[RankLog]:
    """Returns the logs with whole rounds, which only the ranks with the strongest evidence keep."""
    strongest = max((log.evidence for log in logs if log.rounds), default=None)
    if strongest is None:
        if not (seen := _listed(log.left_out for log in logs)):
            raise RaytrainError(f"{NOTHING_DRAWN} {_RESUMED}")
        raise RaytrainError(
            f"The train function drew on {seen}, but no optimiser stepped on those batches, and no "
            f'dataset is named "train". {CHOOSE} {_RESUMED}'
        )
    kept = [
        log if log.evidence == strongest else replace(log, rounds=[], growing=0) for log in logs
    ]
    for log in kept:
        if log.rounds and log.trouble:
            raise RaytrainError(log.trouble)
        # A loop that takes its batches in chunks finds the iterator empty once.
        if log.empty_passes > 1 and any(part.rows for part in log.rounds):
            raise RaytrainError(
                f"The last {log.empty_passes} passes of the training had no batches, so those "
                "epochs trained on nothing. An iterator or a generator that is made once is empty "
                "after its first pass: make it anew in each epoch."
            )
    return _with_whole_rounds(kept)


def _with_whole_rounds(logs: list[RankLog]) -> list[RankLog]:
    """Makes the growing rounds the warm-up, and has the last complete round take in the rest.

    A training that had no round of the final size warms up in its first steps.
    """
    cut = [log for log in logs if log.growing]
    if all(map(_works_after_its_only_pass, cut)):
        return [
            replace(log, rounds=[merged(log.rounds)], growing=0) if log.growing else log
            for log in logs
        ]
    complete = min(
        sum(part.batches == part.wanted_steps for part in log.rounds[log.growing :]) for log in cut
    )
    warms_up = all(len(log.rounds) > 1 for log in cut)

    def whole(log: RankLog) -> RankLog:
        starts = [0, 1] if warms_up else [0]
        if complete:
            starts = [0, *range(log.growing, log.growing + complete)]
        spans = pairwise([*starts, len(log.rounds)])
        return replace(log, rounds=[merged(log.rounds[start:end]) for start, end in spans])

    return [whole(log) if log.growing else log for log in logs]


def _works_after_its_only_pass(log: RankLog) -> bool:
    """No part of such a pass stands for the training, as with scikit-learn or LightGBM."""
    first, last = log.rounds[0], log.rounds[-1]
    return log.passes == 1 and log.returned - last.end > last.end - first.start


def check_end(logs: Sequence[RankLog]) -> None:
    """Refuses a training that we ended unasked, and that may not have begun to train."""
    for log in logs:
        if log.ended_early and log.evidence == Evidence.NAMES and log.passes == 1:
            raise RaytrainError(
                f"The train function was still in its first pass over {_listed([log.trained_on])} "
                "when it was ended, and no optimiser had stepped. If it collects those batches to "
                "train on them later, pass train_s=math.inf, and its whole fit is measured. If it "
                "trains on each batch, pass train_s= with a number of seconds, or use metered()."
            )


def guessed(logs: Sequence[RankLog]) -> str | None:
    logs = [log for log in logs if log.rounds]
    guesses = []
    if how := _BY.get(logs[0].evidence):
        guesses.append(f"trains on {_listed(log.trained_on for log in logs)}, {how}")
        if left_out := _listed(log.left_out for log in logs):
            guesses.append(f"leaves out {left_out}")
        guesses.append(_what_a_round_is(logs[0]))
    if any(log.empty_passes for log in logs):
        guesses.append("its last pass had no batches, as when an iterator is used up")
    if any(log.ended_early for log in logs):
        guesses.append("ended early")
    return "; ".join(guesses) or None


def _what_a_round_is(log: RankLog) -> str:
    if log.growing:
        return "cut into rounds"
    return "a pass is a round" if log.passes > 1 else "most time follows its one pass, so one round"


def _listed(descriptions: Iterable[list[str]]) -> str:
    return " and ".join(dict.fromkeys(text for of_a_rank in descriptions for text in of_a_rank))
