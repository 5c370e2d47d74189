"""Finding the commit: the search by itself, and `raytrain bisect` in a real repository."""

import pytest
from environments import commit_all, git

from pytest_raytrain.cli import main
from pytest_raytrain.cli.bisect import Difference, bisect


def search(speeds, margins=None):
    """None is a commit that does not run."""

    def measure(before, now):
        was, is_ = speeds[int(before)], speeds[int(now)]
        if was is None or is_ is None:
            return None
        asked.append(now)
        margin = (margins or {}).get(int(now), 0.02)
        return Difference(is_ / was - 1, is_ / was - 1 - margin, is_ / was - 1 + margin)

    asked, commits = [], list(map(str, range(len(speeds))))
    return bisect(commits, measure("0", commits[-1]), measure), asked


@pytest.mark.parametrize("culprit", [1, 2, 16, 31, 32])
def test_a_step_is_found_in_seven_comparisons(culprit):
    found, asked = search([1.0] * culprit + [0.85] * (33 - culprit))
    assert (found.kind, found.suspects, len(asked)) == ("one", [str(culprit)], 7)


def test_commits_that_cannot_run_are_skipped_and_stay_suspects():
    found, _ = search([1.0, 1.0, 1.0, None, None, 1.0, 0.8, 0.8])
    assert (found.kind, found.suspects) == ("one", ["6"])
    found, _ = search([1.0, 1.0, 1.0, None, None, 0.8, 0.8, 0.8])
    assert (found.kind, found.suspects) == ("among", ["3", "4", "5"])


def test_an_unclear_commit_is_never_taken_for_good():
    # Commit 4 is slow, and was measured as fast with a wide interval.
    found, _ = search([1.0, 1.0, 0.8, 0.8, 1.0, 0.8, 0.8, 0.8, 0.8], {4: 0.25})
    assert (found.kind, found.suspects) == ("one", ["2"])


@pytest.mark.parametrize("margin", [0.005, 0.02, 0.05])
def test_a_gradual_loss_is_called_gradual(margin):
    found, _ = search([0.993**n for n in range(33)], dict.fromkeys(range(33), margin))
    assert found.kind == "gradual"


TESTS = """
import mine
def test_same(throughput, job): throughput(job)
def test_slowed(throughput, job, monkeypatch):
    monkeypatch.setenv("SECONDS_A_ROUND", str(mine.SECONDS))
    throughput(job)
"""


def test_it_names_the_commit_and_leaves_the_tree_alone(repo, capfd, monkeypatch):
    repo.write("test_it.py", TESTS)
    repo.write("src/mine.py", "SECONDS = 1")
    commit_all(repo.path)
    for title, text in [("Break", "SECONDS ="), ("Mend", "SECONDS = 1"), ("Slow", "SECONDS = 1.3")]:
        repo.write("src/mine.py", text)
        git(repo.path, "commit", "--all", f"--message={title}")
    repo.write("src/mine.py", "SECONDS = 0.1  # Not committed.")
    # As an editable install has it.
    monkeypatch.syspath_prepend(repo.path / "src")
    monkeypatch.setenv("PYTHONPATH", str(repo.path / "src"), prepend=":")
    before = git(repo.path, "status", "--porcelain"), git(repo.path, "reflog")
    assert main(["bisect", "HEAD~3", "--", *repo.command()[3:], str(repo.path / "test_it.py")]) == 0
    text = capfd.readouterr().out
    assert "skipped, as it could not be compared" in text
    assert text.endswith(f"{git(repo.path, 'rev-parse', '--short', 'HEAD')} Slow\n")
    assert "This commit changed it by -23%" in text
    assert (git(repo.path, "status", "--porcelain"), git(repo.path, "reflog")) == before
    assert main(["bisect", "HEAD", "HEAD~1"]) == 2
    assert "HEAD is not an earlier commit in the history of HEAD~1" in capfd.readouterr().err


def test_a_certain_loss_of_about_the_tolerance_is_looked_for(repo, capfd):
    repo.write("test_it.py", TESTS)
    for seconds in (1, 1.25):
        repo.write("mine.py", f"SECONDS = {seconds}")
        commit_all(repo.path)
    command = ["bisect", "HEAD~1", "--", *repo.command()[3:], "-k", "slowed"]
    assert main([*command, "--raytrain-tolerance=0.201"]) == 0
    assert "This commit changed it by -20%" in capfd.readouterr().out
    assert main([*command, "--raytrain-tolerance=0.3"]) == 1
    assert "has not regressed (ok)" in capfd.readouterr().out


def test_each_commit_is_prepared_so_a_slower_build_is_found(repo, capfd):
    repo.write("test_it.py", TESTS)
    repo.write("pytest.ini", "[pytest]\npythonpath = build")
    for seconds in (1, 2):
        repo.write("mine.in", f"SECONDS = {seconds}")
        commit_all(repo.path)
    repo.write("build/mine.py", "SECONDS = 2")
    repo.write("pytest.ini", "[pytest]\nraytrain_prepare = cp mine.in build/mine.py")
    assert main(["bisect", "HEAD~1", "--", *repo.command()[3:], "-k", "slowed"]) == 0
    assert "This commit changed it by -50%" in capfd.readouterr().out
