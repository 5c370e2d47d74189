"""A failed fit, told from where it failed."""

import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

_KEPT = "raytrain_traceback"
# Our own way to the user's function: a file's line, then its indented source.
_LEAD_IN = re.compile(
    r'^(  File "[^"]*/pytest_raytrain/train/(failures|wrapping|measuring|returning)'
    r"\.py.*\n(    .*\n)*)+(?=  File)",
    re.M,
)
# Ray Train asks the dashboard every few seconds, and our clusters have none.
_NO_DASHBOARD = re.compile(r"^.*Failed to query Ray Train Controller actor state\..*\n?", re.M)


def without_false_leads(log: str) -> str:
    """Beneath a failure, this harmless warning would look like its cause."""
    return _NO_DASHBOARD.sub("", log)


def keeping_traceback(train_fn: Callable[[], Any]) -> Any:
    """In a worker. Ray sends the driver the exception, but only the two ends of its traceback."""
    try:
        return train_fn()
    except Exception as error:
        vars(error)[_KEPT] = _LEAD_IN.sub("", traceback.format_exc()).strip()
        raise


def worker_tracebacks(error: object) -> str | None:
    """What the workers raised, if that is why a fit failed. Ranks that agree are shown once."""
    failures = getattr(error, "worker_failures", None)
    if not failures or not isinstance(failures, dict):
        return None
    if not any(hasattr(one, _KEPT) for one in failures.values()):
        return str(error)
    return rank_tracebacks(failures)


def rank_tracebacks(failures: Mapping[int, BaseException]) -> str:
    ranks = defaultdict(list)
    for rank, failure in sorted(failures.items()):
        ranks[getattr(failure, _KEPT, None) or str(failure)].append(str(rank))
    return "\n\n".join(
        f"The train function failed on rank{'s' * (len(some) > 1)} {', '.join(some)}:\n{text}"
        for text, some in ranks.items()
    )
