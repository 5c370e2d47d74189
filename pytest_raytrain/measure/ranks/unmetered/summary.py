"""From the logs of all ranks to those that count, and to what was guessed for them. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.ranks.rank_log import Evidence, RankLog
from pytest_raytrain.measure.ranks.unmetered.cuts import with_whole_rounds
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
    """Only the ranks with the strongest evidence have rounds."""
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
    return with_whole_rounds(kept)


def check_end(logs: Sequence[RankLog]) -> None:
    """For a training that we ended without being asked to."""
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
    found = []
    if how := _BY.get(logs[0].evidence):
        found.append(f"trains on {_listed(log.trained_on for log in logs)}, {how}")
        if left_out := _listed(log.left_out for log in logs):
            found.append(f"leaves out {left_out}")
        found.append(_what_a_round_is(logs[0]))
    if any(log.empty_passes for log in logs):
        found.append("its last pass had no batches, as when an iterator is used up")
    if any(log.ended_early for log in logs):
        found.append("ended early")
    return "; ".join(found) or None


def _what_a_round_is(log: RankLog) -> str:
    if log.growing:
        return "cut into rounds"
    return "a pass is a round" if log.passes > 1 else "most time follows its one pass, so one round"


def _listed(descriptions: Iterable[list[str]]) -> str:
    return " and ".join(dict.fromkeys(one for of_a_rank in descriptions for one in of_a_rank))
