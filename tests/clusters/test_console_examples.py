"""Each command in the manual's console examples, as it stands there."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import inner_pytest
import pytest
from builders import write_files
from environments import commit_all, git

ROOT = Path(__file__).parents[2]
MANUAL = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
# tests/installed submits jobs to a cluster, so only the job's own command is taken here.
LINES = re.findall(r"(?m)^\$ (?:ray job submit --working-dir \. -- )?(.*)", MANUAL)
COMMANDS = [shlex.split(line, comments=True) for line in sorted(set(LINES))]


def starting_with(*words):
    return [command for command in COMMANDS if command[: len(words)] == list(words)]


# These take minutes, or need a GPU, a download or AWS. Other tests run their cases at a small size.
SUITES = [command for command in COMMANDS if re.search(" perf_tests|=aws", " ".join(command))]
# tests/installed installs the package, and runs the example project and the bundled suite from it.
INSTALLING = [
    command
    for command in COMMANDS
    if command[0] in ("cp", "git", "python", "pip") or "--pyargs" in command
]
GATING = [command for command in starting_with("pytest") if command not in SUITES + INSTALLING]
SCRIPTS = starting_with("raytrain", "run")
BISECT, HISTORY = starting_with("raytrain", "bisect"), starting_with("raytrain", "history")


def each(commands):
    return pytest.mark.parametrize("command", commands, ids=shlex.join)


def raytrain(repo, command):
    done = repo.pytester.run(Path(sys.executable).with_name("raytrain"), *command[1:], timeout=900)
    return done.ret, done.stdout.str()


def test_no_command_is_left_out():
    kinds = [SUITES, INSTALLING, GATING, SCRIPTS, BISECT, HISTORY, starting_with("make")]
    assert all(kinds)
    assert [command for command in COMMANDS if not any(command in kind for kind in kinds)] == []


@each(starting_with("make"))
def test_make_has_the_target(command):
    planned = subprocess.check_output([*command, "--dry-run"], cwd=ROOT, text=True)
    assert "bin/pytest" in planned


@each(SUITES)
def test_a_suites_options_are_taken_and_select_cases(project, monkeypatch, command):
    monkeypatch.chdir(ROOT)
    arguments = ["--mock-gpu" if word == "--gpu" else word for word in command[1:]]
    paths = [] if "perf_tests" in " ".join(command) else ["perf_tests"]
    status, text = inner_pytest.run([*paths, *arguments, "--collect-only", "-q"], timeout_s=300)
    assert (status, "perf_tests/test_" in text) == (0, True), text


SPEED = """
def test_ingest(throughput, job, monkeypatch):
    monkeypatch.setenv("SECONDS_A_ROUND", "{}")
    throughput(job)
"""


@pytest.fixture
def slowed(repo):
    """Its last commit halves the rate that its baseline, `origin/main` and `v1.4` have."""
    repo.write("tests/test_speed.py", SPEED.format(1))
    commit_all(repo.path)
    assert repo.run("--raytrain-save").status == 0
    commit_all(repo.path)
    git(repo.path, "tag", "v1.4")
    git(repo.path, "update-ref", "refs/remotes/origin/main", "HEAD")
    repo.write("tests/test_speed.py", SPEED.format(2.0))
    commit_all(repo.path)
    return repo


@each(GATING)
def test_a_timed_run_fails_a_slower_test_unless_it_saves(slowed, command):
    done = slowed.run(*command[1:])
    if "--raytrain-counts" in command:
        assert (done.status, done.result["verdict"]) == (0, "ok")
    elif "--raytrain-save" in command:
        assert (done.status, done.result["saved"]) == (0, "saved")
    else:
        assert (done.status, done.result["change"]) == (1, pytest.approx(-0.5))


@each(BISECT)
def test_bisect_names_the_commit(slowed, command):
    _, text = raytrain(slowed, command)
    assert git(slowed.path, "rev-parse", "--short=7", "HEAD") in text.splitlines()[-1]


@each(HISTORY)
def test_history_draws_its_page(slowed, command):
    slowed.run("--raytrain-replay=never")
    write_files(slowed.path, {"results/1.json": (slowed.path / "result.json").read_bytes()})
    assert raytrain(slowed, command)[0] == 0
    assert "test_ingest" in (slowed.path / "history.html").read_text()


SCRIPT = """
import sys, ray.data
print("given", sys.argv[1:])
ray.data.range(8, override_num_blocks=1).write_csv("out")
"""


@each(SCRIPTS)
def test_a_script_gets_its_arguments_and_a_report(repo, command):
    for name in ("train.py", "clean.py", "shop/embed.py"):
        repo.write(name, SCRIPT)
    status, text = raytrain(repo, command)
    given = command[command.index("--") + 1 :] if "--" in command else []
    assert (status, f"given {given}" in text, "rows/s" in text) == (0, True, True)
