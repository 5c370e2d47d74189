"""Usage: python -m pytest_raytrain.github gate|report, with the variables of `action.yml`."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from pytest_raytrain import cli
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.github.comment import is_news, keep_comment
from pytest_raytrain.github.gate import command
from pytest_raytrain.github.history import add_result
from pytest_raytrain.github.job import Job
from pytest_raytrain.report import markdown
from pytest_raytrain.results import result_file

_FAILED_ELSEWHERE = "**pytest failed for a reason that is in the job's log.**\n\n"


def gate(job: Job) -> int:
    job.reports.mkdir(parents=True, exist_ok=True)
    job.result.unlink(missing_ok=True)
    pytest = command(
        job, os.environ["COMPARE"], shlex.split(os.environ["ARGS"]), os.environ["COUNTS"]
    )
    os.execv(pytest[0], pytest)


def report(job: Job) -> int:
    file = result_file.read(job.result) if job.result.exists() else None
    results = list(file.results()) if file else []
    has_failed = os.environ["GATE"] != "success"
    text = markdown.render(results, file is not None and file.complete)
    if has_failed and all(result.ending.outcome != "failed" for result in results):
        text = _FAILED_ELSEWHERE + text
    with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as summary:
        summary.write(text)
    if job.event_name == "pull_request" and os.environ["COMMENT"] == "true":
        try:
            keep_comment(job, text, may_create=has_failed or is_news(results))
        except OSError as error:
            print(
                f"::notice::The report is in the job's summary, and in no comment ({error}). "
                "That needs `pull-requests: write`, which a fork's pull request never has."
            )
    if not (job.history and results):
        return 0
    with tempfile.TemporaryDirectory() as temporary:
        folder, page = Path(temporary, "history"), job.reports / "history.html"
        folder.mkdir()
        add_result(job, folder)
        return cli.main(["history", str(folder), "--html", str(page)])


if __name__ == "__main__":
    try:
        step = {"gate": gate, "report": report}[sys.argv[1]]
        sys.exit(step(Job.from_environment()))
    except RaytrainError as error:
        sys.exit("::error::" + " ".join(str(error).split()))
