"""The one comment that a job keeps on a pull request."""

import itertools
import json
import os
import urllib.request
from collections.abc import Sequence
from typing import Any

from pytest_raytrain.github.job import Job
from pytest_raytrain.model.result import Result

_TIMEOUT_S = 30
_COMMENTS_A_PAGE = 100


def is_news(results: Sequence[Result]) -> bool:
    """Returns whether a run that passed has something to say all the same."""
    return any(
        result.decision.verdict not in ("ok", None)
        or result.decision.accepted
        or result.ending.outcome == "failed"
        for result in results
    )


def keep_comment(job: Job, text: str, *, may_create: bool) -> None:
    """A comment that exists is always updated, so that no mended failure stays on show."""
    mark = f"<!-- pytest-raytrain: {job.name} -->"
    path = f"issues/{job.event['pull_request']['number']}/comments"
    content = {"body": f"{mark}\n{text}"}
    for page in itertools.count(1):
        comments = _request("GET", f"{path}?per_page={_COMMENTS_A_PAGE}&page={page}")
        for comment in comments:
            if comment["body"].startswith(mark) and comment["user"]["type"] == "Bot":
                _request("PATCH", f"issues/comments/{comment['id']}", content)
                return
        if len(comments) < _COMMENTS_A_PAGE:
            break
    if may_create:
        _request("POST", path, content)


def _request(method: str, path: str, content: object = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}",
        data=None if content is None else json.dumps(content).encode(),
        headers={
            "Authorization": f"Bearer {os.environ['TOKEN']}",
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
        },
        method=method,
    )
    with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as answer:
        return json.load(answer)
