"""The GitHub action, whose steps run here as a runner would run them, beside a pretended API."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from builders import measurement, result_of, run, write_files
from environments import commit_all, git

from pytest_raytrain import RaytrainError
from pytest_raytrain.github import history
from pytest_raytrain.github.__main__ import report
from pytest_raytrain.github.gate import command
from pytest_raytrain.github.job import Job
from pytest_raytrain.process.environment import environment
from pytest_raytrain.report import formats

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step.get("name"): step for step in ACTION["runs"]["steps"]}
EXAMPLE = (ROOT / "examples/.github/workflows/throughput.yml").read_text()
TEST = """
import pytest, mine

@pytest.mark.throughput(max_rounds=3)
def test_job(throughput, job, monkeypatch):
    monkeypatch.setenv("SECONDS_A_ROUND", str(mine.SECONDS))
    throughput(job)
"""


def test_the_example_and_the_actions_steps_pass_actionlint(tmp_path, require):
    require(shutil.which("actionlint"), "actionlint")
    # actionlint reads only workflows, so the steps become one that takes the action's inputs.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    files = {
        "action.yml": (ROOT / "action.yml").read_text(),
        ".github/workflows/steps.yml": yaml.safe_dump(steps),
        ".github/workflows/a.yml": re.sub(r"YOUR-ORG/\S+", "./", EXAMPLE),
    }
    commit_all(write_files(tmp_path, {name: text.encode() for name, text in files.items()}))
    subprocess.run(["actionlint"], cwd=tmp_path, check=True)
    assert yaml.safe_load(EXAMPLE)[True].keys() == {
        "pull_request",
        "merge_group",
        "workflow_dispatch",
    }
    assert not re.search(r"\b(vars|secrets)\.", EXAMPLE + str(ACTION))


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        page = int(self.path.rpartition("=")[2])
        self.answer(self.server.comments[100 * (page - 1) : 100 * page])

    def do_POST(self):
        comments = self.server.comments
        content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer may write":
            return self.send_error(403)
        if self.command == "POST":
            assert self.path == "/repos/us/shop/issues/7/comments"
            comments.append({"id": len(comments), "user": {"type": "Bot"}} | content)
        else:
            comments[int(self.path.removeprefix("/repos/us/shop/issues/comments/"))] |= content
        return self.answer({})

    do_PATCH = do_POST

    def answer(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """Sets a runner's variables for an event, and returns the job. It has `comments` too."""
    server = HTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def start(event_name="pull_request", event=None, **variables):
        (tmp_path / "event").write_text(json.dumps(event or {"pull_request": {"number": 7}}))
        given = {
            name.upper().replace("-", "_"): one["default"] for name, one in ACTION["inputs"].items()
        }
        given |= {"GITHUB_EVENT_NAME": event_name, "GITHUB_EVENT_PATH": tmp_path / "event"}
        given |= {"RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
        given |= {"GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}", "TOKEN": "may write"}
        given |= {"GITHUB_REPOSITORY": "us/shop", "GITHUB_SHA": "0", "GITHUB_RUN_ATTEMPT": 1}
        given |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
        for name, value in (given | variables).items():
            monkeypatch.setenv(name, str(value))
        return Job.from_environment()

    start.comments = server.comments = []
    yield start
    server.shutdown()
    server.server_close()


def step(name):
    return subprocess.run(["bash", "-eo", "pipefail", "-c", STEPS[name]["run"]]).returncode


def pull_request(repo):
    """GitHub's merge of a slower branch into a base that has moved on. Returns that base."""
    repo.write("test_it.py", TEST)
    repo.write("mine.py", "SECONDS = 1")
    commit_all(repo.path)
    git(repo.path, "switch", "--create", "change")
    repo.write("mine.py", "SECONDS = 2")
    git(repo.path, "commit", "--all", "--message=Slower")
    git(repo.path, "switch", "main")
    git(repo.path, "commit", "--allow-empty", "--message=Moved on")
    git(repo.path, "switch", "--detach")
    git(repo.path, "merge", "--no-edit", "change")
    return git(repo.path, "rev-parse", "main")


def test_a_slower_pull_request_fails_and_gets_a_comment(repo, runner, tmp_path):
    pull_request(repo)
    head = git(repo.path, "rev-parse", "HEAD")
    job = runner(GITHUB_SHA=head, ARGS="-k 'job or other' --raytrain-profile=never", GATE="failure")
    assert (step("Gate"), step("Report")) == (1, 0)
    (comment,) = runner.comments
    assert "Throughput fell 50%" in comment["body"]
    assert comment["body"].endswith((tmp_path / "summary").read_text())
    assert {path.name for path in job.reports.iterdir()} == {"throughput.json", "throughput.html"}


def test_each_event_is_compared_with_what_it_would_change(repo, runner, tmp_path, monkeypatch):
    def ours(job, compare="base"):
        return command(job, compare, [])[6:]

    base = pull_request(repo)
    head, fork_point = git(repo.path, "rev-parse", "HEAD", "main^").split()
    assert ours(runner(GITHUB_SHA=head)) == [f"--raytrain-against={base}"]
    queued = runner("merge_group", {"merge_group": {"base_sha": base}})
    assert ours(queued) == [f"--raytrain-against={base}"]
    assert ours(queued, "baselines") == ["--raytrain-affected", "--raytrain-fail-on=new,changed"]
    assert ours(runner("workflow_dispatch")) == []
    counting = command(queued, "base", [], "true")[6:]
    assert counting == ["--raytrain-counts", f"--raytrain-against={base}"]
    with pytest.raises(RaytrainError, match="true or false, not 'yes'"):
        command(queued, "base", [], "yes")
    git(repo.path, "switch", "change")
    unmerged = runner(event={"pull_request": {"base": {"sha": base}}}, GITHUB_SHA=head)
    assert ours(unmerged) == [f"--raytrain-against={fork_point}"]
    with pytest.raises(RaytrainError, match="would pass any change"):
        ours(runner("pull_request_target"))
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    with pytest.raises(RaytrainError, match="fetch-depth: 0"):
        ours(queued)


def test_a_merge_queue_accepts_what_its_pull_request_did_even_after_a_squash(
    runner, tmp_path, monkeypatch
):
    commit_all(origin := write_files(tmp_path / "origin", {"mine.py": b""}))
    base = git(origin, "rev-parse", "HEAD")
    git(
        origin, "commit", "--allow-empty", "--message=Slower\n\nRaytrain-Accept: test_* 30% sharper"
    )
    git(origin, "update-ref", "refs/pull/7/head", "HEAD")
    git(origin, "commit", "--allow-empty", "--amend", "--message=Slower (#7)")
    git(tmp_path, "clone", origin.as_uri(), "checkout")
    monkeypatch.chdir(tmp_path / "checkout")
    group = {"base_sha": base, "head_ref": f"refs/heads/gh-readonly-queue/main/pr-7-{base}"}
    given = command(runner("merge_group", {"merge_group": group}), "base", [])
    assert given[-2:] == [f"--raytrain-against={base}", "--raytrain-accept=test_*=30%"]


def reported(job, seconds):
    result = result_of(measurement(run(1.0)), measurement(run(seconds)))
    job.reports.mkdir(parents=True, exist_ok=True)
    job.result.write_text(formats.JSON.render([result], True))
    with environment({"GATE": "failure" if result.failure else "success"}):
        return report(job)


def test_a_comment_comes_only_with_news_and_is_then_kept_up_to_date(runner):
    quoted = {"body": "<!-- pytest-raytrain: throughput -->", "user": {"type": "User"}}
    runner.comments += [quoted] * 100
    headlines = []
    for seconds in (1, 2, 1, 0.5):
        assert reported(runner(), seconds) == 0
        headlines.append([one["body"].splitlines()[1] for one in runner.comments[100:]])
    expected = [[f"## Throughput: 1 {verdict}"] for verdict in ("regressed", "ok", "improved")]
    assert headlines == [[], *expected]


def test_a_fork_has_the_summary_and_no_comment(runner, tmp_path, capsys):
    assert (reported(runner(TOKEN="may read"), 2), runner.comments) == (0, [])
    assert "Throughput fell 50%" in (tmp_path / "summary").read_text()
    assert "::notice::The report is in the job's summary" in capsys.readouterr().out


def test_a_run_that_left_no_result_is_not_reported_as_fine(runner):
    assert report(runner(GATE="failure")) == 0
    assert "pytest failed for a reason that is in the job's log" in runner.comments[0]["body"]


def test_pushes_join_the_history_even_at_the_same_moment(runner, tmp_path, monkeypatch):
    commit_all(origin := write_files(tmp_path / "origin", {"code.py": b""}))
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), "checkout")
    monkeypatch.chdir(tmp_path / "checkout")

    def add(number):
        job = runner("push", {"ref": "main"}, HISTORY="results", GITHUB_RUN_ID=number)
        write_files(job.reports, {job.result.name: b"{}"})
        (tmp_path / str(number)).mkdir()
        history.add_result(job, tmp_path / str(number))

    def overtaken(folder, *arguments, plain=history.git, **options):
        if arguments[0] == "push":
            monkeypatch.setattr(history, "git", plain)
            add(3)
        return plain(folder, *arguments, **options)

    add(1)
    monkeypatch.setattr(history, "git", overtaken)
    add(2)
    names = [f"{number}-1-throughput.json" for number in (1, 2, 3)]
    assert git(origin, "ls-tree", "--name-only", "results").split() == names
    assert sorted(path.name for path in (tmp_path / "2").iterdir()) == names
    assert git(tmp_path / "checkout", "status", "--porcelain") == ""
