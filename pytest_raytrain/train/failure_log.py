"""Shortens Ray's log for showing beneath a failed test."""

import re

from pytest_raytrain.text import plural

_COLOUR = re.compile(r"\x1b\[\d+m")
_OF_RAY_TRAIN = re.compile(r"\((TrainController|PlacementGroupCleaner|DatasetManager) pid=")
_OF_A_TRACEBACK = re.compile(
    r"\(RayTrainWorker pid=[^)]*\)( ?$| (\s|Error in training function:|Traceback \(most recent"
    r"|The above exception was|During handling of the above))"
)
_LAST_LINES = 20


def shortened(log: str, *, may_hold_cause: bool) -> str:
    """Drops Ray Train's own account of a failure. If that may hold the cause, its end is kept."""
    lines = log.splitlines(keepends=True)
    routine = [
        number
        for number, line in enumerate(_COLOUR.sub("", log).splitlines())
        if _OF_RAY_TRAIN.match(line) or (not may_hold_cause and _OF_A_TRACEBACK.match(line))
    ]
    dropped = set(routine[:-_LAST_LINES] if may_hold_cause else routine)
    kept = "".join(line for number, line in enumerate(lines) if number not in dropped)
    if not dropped:
        return kept
    return f"{kept}({plural(len(dropped), 'line')} of Ray Train's log: see --full-trace.)\n"
