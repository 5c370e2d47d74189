"""Baselines whose code a squash has lost, or that lack some of today's record of inputs."""

import json

import pytest
from builders import write_files
from environments import commit_all, git
from test_replay import LAPTOP, SLOWED, halved, save

from pytest_raytrain.sandbox.confinement import landlock_version


@pytest.fixture(autouse=True)
def _landlock(require):
    require(landlock_version(), "Landlock")


def squash(repo):
    git(repo.path, "switch", "main")
    git(repo.path, "merge", "--squash", "feature")
    commit_all(repo.path)
    git(repo.path, "branch", "-D", "feature")
    git(repo.path, "reflog", "expire", "--expire=now", "--all")
    git(repo.path, "gc", "--prune=now")


def test_where_a_squash_loses_the_code_its_commit_stands_in_and_the_result_says_so(repo):
    commit_all(repo.path)
    git(repo.path, "switch", "--create", "feature")
    save(repo, SLOWED, "SECONDS = 1  # A tpyo.")
    repo.write("mine.py", "SECONDS = 1  # A typo.")
    commit_all(repo.path)
    squash(repo)
    remark = f"so commit {git(repo.path, 'rev-parse', '--short=7', 'HEAD')} stands for it"
    for options, verdict in (([], "ok"), (["--raytrain-affected"], None)):
        done = repo.run(*options)
        assert (done.status, done.result["verdict"], done.result["against"]) == (0, verdict, None)
        assert remark in " ".join(done.text.split())
    # Where stored rounds can judge the test, a stand-in is no reason to skip it.
    assert repo.run("--raytrain-affected", LAPTOP).result["method"] == "stored"
    repo.write("mine.py", "SECONDS = 2")
    done = repo.run()
    assert (halved(done), remark in done.result["failure"]) == (True, True)


def test_after_a_squash_a_replay_runs_the_recorded_files_and_not_that_commits(repo):
    repo.write("other.py", "SECONDS = 1")
    repo.write("README.md", "")
    commit_all(repo.path)
    git(repo.path, "switch", "--create", "feature")
    save(repo, SLOWED, "from other import SECONDS")
    git(repo.path, "switch", "main")
    repo.write("other.py", "SECONDS = 2")
    commit_all(repo.path)
    squash(repo)
    done = repo.run()
    assert (halved(done), done.result["changed_inputs"]) == (True, ["other.py"])
    assert "stands for it" not in done.text


def test_a_baseline_without_inputs_is_replayed_and_an_extension_brings_them(repo):
    save(repo, SLOWED)
    (path,) = repo.baselines()
    content = json.loads(path.read_text())
    del content["measurement"]["runs"][0]["inputs"]
    path.write_text(json.dumps(content))
    result = repo.run("--raytrain-affected").result
    assert (result["verdict"], result["method"], result["changed_inputs"]) == ("ok", "rounds", None)
    assert repo.run("--raytrain-extend", LAPTOP).status == 0
    runs = json.loads(path.read_text())["measurement"]["runs"]
    assert ["inputs" in run for run in runs] == [False, True]


def test_a_baseline_without_a_digest_clears_only_what_git_shows_to_be_unchanged(repo, tmp_path):
    repo.write("run.sh", "WORKERS=4")
    save(repo, SLOWED)
    (path,) = repo.baselines()
    content = json.loads(path.read_text())
    inputs = content["measurement"]["runs"][0]["inputs"]
    # Release 0.3 wrote these in place of the digest.
    del inputs["other_files"]
    inputs |= {"listed": {"conf/": []}, "files": inputs["files"] | {"build/native.so": "a" * 40}}
    path.write_text(json.dumps(content))
    commit_all(repo.path)
    options = ["--raytrain-affected", "--raytrain-replay=never"]
    write_files(repo.path, {"build/native.so": b"Built again."})
    for machine in ([], [LAPTOP]):
        assert repo.run(*options, *machine).result["outcome"] == "skipped"
    repo.write("run.sh", "WORKERS=1")
    commit_all(repo.path)
    assert repo.run(*options).result["changed_inputs"] == ["run.sh"]
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), "shallow")
    assert repo.run(*options, tmp_path / "shallow").result["verdict"] == "new"
    assert repo.run("--raytrain-extend", LAPTOP).status == 0
    assert json.loads(path.read_text())["measurement"]["runs"][0]["inputs"] == inputs
