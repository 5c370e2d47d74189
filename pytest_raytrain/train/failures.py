"""Brings the workers' whole tracebacks to the driver when a fit fails."""

import contextlib
import os
import pickle
import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from pytest_raytrain.process.stacks import hangs

_KEPT, _OTHERS = "raytrain_traceback", "raytrain_others"
# This matches the timeouts of Ray's collectives, of gloo's, and of torch's store.
_WAITED_FOR_RANKS = re.compile(r"CollectiveTimeoutError|Timed out waiting \d+ms|wait timeout after")
# This matches our own frames above the user's function: a file's line, then its indented source.
_LEAD_IN = re.compile(
    r'(?m)^(  File "[^"]*/pytest_raytrain/train/\w+\.py.*\n(    .*\n)*)+(?=  File)'
)


def keeping_traceback(train_fn: Callable[[], Any]) -> Any:
    """Calls the train function. Ray itself would send only the two ends of a traceback."""
    # Every measured test loads this module, and many need no Ray.
    from ray import cloudpickle

    from pytest_raytrain.cluster import worker_stacks

    try:
        return train_fn()
    except Exception as error:
        notes = {_KEPT: _LEAD_IN.sub("", traceback.format_exc()).strip()}
        if _WAITED_FOR_RANKS.search(notes[_KEPT]):
            # This cannot wait, since Ray ends the other ranks as soon as it hears of this error.
            others = [stack for stack in worker_stacks.of_this_job() if stack.pid != os.getpid()]
            notes[_OTHERS] = hangs.places(others)
        # Some exceptions, such as a failed task's, lose their attributes when they are pickled.
        with contextlib.suppress(Exception):
            recipe = _with_notes, (cloudpickle.dumps(error), notes)
            vars(error)["__reduce_ex__"] = lambda _: recipe
        raise


def _with_notes(pickled: bytes, notes: dict[str, str]) -> Exception:
    error: Exception = pickle.loads(pickled)
    vars(error).update(notes, __reduce_ex__=lambda _: (_with_notes, (pickled, notes)))
    return error


def worker_tracebacks(error: object) -> str | None:
    """Returns what the workers raised, if that is why a fit failed."""
    failures = getattr(error, "worker_failures", None)
    if not failures or not isinstance(failures, dict):
        return None
    if not any(hasattr(failure, _KEPT) for failure in failures.values()):
        return str(error)
    return rank_tracebacks(failures)


def rank_tracebacks(failures: Mapping[int, BaseException]) -> str:
    """Returns the tracebacks as one text, in which ranks that failed alike are shown once."""
    ranks_by_text = defaultdict(list)
    for rank, failure in sorted(failures.items()):
        ranks_by_text[getattr(failure, _KEPT, None) or str(failure)].append(str(rank))
    parts = []
    for text, ranks in ranks_by_text.items():
        noun = "rank" if len(ranks) == 1 else "ranks"
        parts.append(f"The train function failed on {noun} {', '.join(ranks)}:\n{text}")
    for failure in failures.values():
        if others := getattr(failure, _OTHERS, ""):
            parts.append(f"When that wait timed out:{others}")
            break
    return "\n\n".join(parts)
