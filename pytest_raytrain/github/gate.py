"""Builds the pytest command for the event that started a job."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_raytrain.compare.trees.repository import FETCH_HISTORY, Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.github.job import Job
from pytest_raytrain.process.git import git


def command(job: Job, compare: str, arguments: Sequence[str], counts: str = "false") -> list[str]:
    """The user's arguments come last, so that they can override ours."""
    if compare not in ("base", "baselines"):
        raise RaytrainError(f"The input `compare` is base or baselines, not {compare!r}.")
    ours = [f"--raytrain-json={job.result}", f"--raytrain-html={job.result.with_suffix('.html')}"]
    if counts not in ("true", "false"):
        raise RaytrainError(f"The input `counts` is true or false, not {counts!r}.")
    # A history is one of rates, so a run that adds to it is always timed.
    if counts == "true" and not job.history:
        ours.append("--raytrain-counts")
    if job.event_name == "pull_request_target":
        raise RaytrainError(
            "pull_request_target checks out the base, and would pass any change. Use pull_request."
        )
    if job.history:
        ours.append(f"--raytrain-baselines={job.reports / 'no baselines'}")
    elif job.event_name in ("pull_request", "merge_group") and compare == "base":
        ours += [f"--raytrain-against={_base(job)}", *_accepted_in_the_queue(job)]
    elif job.event_name in ("pull_request", "merge_group"):
        ours += ["--raytrain-affected", "--raytrain-fail-on=new,changed"]
    return [sys.executable, "-P", "-m", "pytest", *ours, *arguments]


def _accepted_in_the_queue(job: Job) -> list[str]:
    """A squash may keep only the title, so the trailers are read from the pull request itself."""
    group = job.event.get("merge_group", {})
    if not (queued := re.search(r"/pr-(\d+)-[0-9a-f]+$", group.get("head_ref", ""))):
        return []
    repository = Repository.around(Path.cwd())
    try:
        git(repository.top, "fetch", "--no-tags", "origin", f"refs/pull/{queued[1]}/head")
    except RaytrainError:
        cause = f"Pull request {queued[1]} could not be fetched"
        print(f"::notice::{cause}, so only its merge can accept a drop.", flush=True)
        return []
    accepted = repository.acceptances(group["base_sha"], "FETCH_HEAD")
    return [f"--raytrain-accept={drop.pattern}={100 * drop.bound:g}%" for drop in accepted]


def _base(job: Job) -> str:
    """Returns the commit that the checkout adds its change to. The branch may have moved on."""
    repository = Repository.around(Path.cwd())
    if repository.is_shallow():
        raise RaytrainError(f"This is a shallow clone, which lacks the base. {FETCH_HISTORY}")
    if job.event_name == "merge_group":
        return str(job.event["merge_group"]["base_sha"])
    # By default the checkout is GitHub's own merge of the pull request into its base.
    if repository.commit_of("HEAD") == os.environ["GITHUB_SHA"]:
        return repository.commit_of("HEAD^1")
    base = job.event["pull_request"]["base"]["sha"]
    return git(repository.top, "merge-base", "HEAD", repository.commit_of(base)).strip()
