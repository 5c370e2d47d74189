"""Keeps the branch that collects the results of pushes."""

import os
import shutil
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.github.job import Job
from pytest_raytrain.process.git import git

_ATTEMPTS = 5
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "pytest-raytrain", "EMAIL": ""}.items()
}


def add_result(job: Job, folder: Path) -> None:
    """Pushes the job's result, again if another job came first. `folder` then holds the branch."""
    here, branch = Path.cwd(), f"refs/heads/{job.history}"
    name = f"{os.environ['GITHUB_RUN_ID']}-{os.environ['GITHUB_RUN_ATTEMPT']}-{job.name}.json"
    # A temporary index on the checkout's own repository has its credentials for the push.
    env = {"GIT_INDEX_FILE": f"{folder}.index", "GIT_WORK_TREE": str(folder), **_IDENTITY}
    for attempt in range(1, _ATTEMPTS + 1):
        parents = []
        if git(here, "ls-remote", "origin", branch).strip():
            git(here, "fetch", "--no-tags", "origin", branch)
            parents = ["-p", git(here, "rev-parse", "FETCH_HEAD").strip()]
            git(here, "read-tree", "-u", "--reset", "--no-sparse-checkout", parents[1], env=env)
        shutil.copy(job.result, folder / name)
        git(here, "update-index", "--add", name, env=env)
        tree, message = git(here, "write-tree", env=env).strip(), os.environ["GITHUB_SHA"]
        commit = git(here, "commit-tree", tree, *parents, "-m", f"Measure {message}", env=env)
        try:
            git(here, "push", "origin", f"{commit.strip()}:{branch}")
        except RaytrainError as error:
            if attempt == _ATTEMPTS:
                raise RaytrainError(f"{error}\nThe job needs `contents: write`.") from None
        else:
            return
