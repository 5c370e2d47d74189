"""Which commit holds a baseline's code, in real repositories."""

import json

import pytest
from builders import run
from environments import commit_all, git

from pytest_raytrain import RaytrainError
from pytest_raytrain.compare.trees.baseline_code import baseline_code
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.model.measurement import Inputs
from pytest_raytrain.results.provenance import provenance

NAME = "base [lines]/é/baselines/laptop/default/test-0123456789.json"
DIRTY = {"commit": "a" * 40, "dirty": True}


class History:
    def __init__(self, top):
        self.top, self._edits = top, 0
        (top / NAME).parent.mkdir(parents=True)
        self.first = self.commit()

    def commit(self):
        self._edits += 1
        (self.top / f"code{self._edits}.py").write_text(str(self._edits))
        commit_all(self.top)
        return git(self.top, "rev-parse", "HEAD")

    def save(self, seconds, indent=1, encoding="utf-8"):
        content = {"measurement": {"seconds": seconds, "rows": list(range(50))}}
        (self.top / NAME).write_text(json.dumps(content, indent=indent), encoding)

    def code(self, top=None, name=NAME, **saved):
        top = top or self.top
        return baseline_code(Project(top), top / name, run(1.0).but(**saved)).code.commit

    def shallow(self, depth):
        git(self.top.parent, "clone", f"--depth={depth}", self.top.as_uri(), "shallow")
        return self.top.with_name("shallow")


@pytest.fixture
def history(tmp_path):
    return History(tmp_path.resolve() / "repo")


def test_a_clean_ancestor_is_taken_as_recorded_even_before_the_file_is_committed(history):
    history.commit()
    history.save(1)
    assert history.code(commit=history.first, dirty=False) == history.first


@pytest.mark.parametrize(
    "saved",
    [
        DIRTY,
        {"commit": "abc1234"},
        {"commit": "a" * 40, "dirty": False},
        {"commit": "HEAD", "dirty": False},
        {},
    ],
    ids=["dirty", "format-1", "squashed", "a-ref", "no-commit"],
)
def test_otherwise_it_is_the_commit_that_brought_the_measurement(history, saved):
    history.save(1)
    history.commit()
    history.save(2)
    brought = history.commit()
    history.save(2.0, indent=4, encoding="utf-8-sig")
    history.commit()
    assert history.code(**saved) == brought


def test_a_commit_of_another_branch_is_never_run(history):
    git(history.top, "switch", "--create", "foreign")
    foreign = history.commit()
    git(history.top, "switch", "main")
    history.save(1)
    brought = history.commit()
    assert history.code(commit=foreign, dirty=False) == brought


def test_a_baseline_that_was_moved_or_restored_keeps_its_code(history):
    history.save(1)
    brought = history.commit()
    for seconds in (2, 1):
        history.save(seconds)
        history.commit()
    git(history.top, "mv", NAME, "moved.json")
    history.commit()
    git(history.top, "config", "log.showRoot", "false")
    assert history.code(name="moved.json", **DIRTY) == brought


def test_a_merge_brings_nothing_that_its_branch_had(history):
    git(history.top, "switch", "--create", "feature")
    history.save(1)
    brought = history.commit()
    git(history.top, "switch", "main")
    history.commit()
    git(history.top, "merge", "--no-edit", "feature")
    assert history.code(**DIRTY) == brought


def test_a_dirty_save_that_no_commit_holds_has_no_code(history):
    history.save(1)
    with pytest.raises(RaytrainError, match="Commit it together with its code"):
        history.code(**DIRTY)
    history.commit()
    history.save(2)
    with pytest.raises(RaytrainError, match="Commit it together with its code"):
        history.code(**DIRTY)


@pytest.mark.parametrize(("depth", "dirty"), [(1, True), (2, True), (1, False), (2, False)])
def test_a_shallow_clone_does_not_guess(history, depth, dirty):
    history.save(1)
    history.commit()
    history.commit()
    with pytest.raises(RaytrainError, match=r"shallow clone.*fetch-depth: 0"):
        history.code(history.shallow(depth), commit=history.first, dirty=dirty)


def test_a_shallow_clone_that_is_deep_enough_can_tell(history):
    parent = history.commit()
    history.save(1)
    brought = history.commit()
    clone = history.shallow(2)
    assert history.code(clone, **DIRTY) == brought
    assert history.code(clone, commit=parent, dirty=False) == parent


def test_a_dirty_save_names_its_edits_and_without_them_its_holder_stands_in(history):
    top = history.top
    history.commit()
    (top / "code1.py").unlink()
    for name in ("code2.py", "new.py", "scratch.py", "private.txt"):
        (top / name).write_text(f"saved {name}")
    saved = run(1.0).but(**provenance.__wrapped__(top, ()))
    assert saved.edits.keys() == {"code1.py", "code2.py", "new.py", "scratch.py"}
    (top / "scratch.py").unlink()
    (top / "private.txt").unlink()
    history.save(1)

    def found():
        code, is_exact = baseline_code(Project(top), top / NAME, saved)
        blobs = {name: entry.blob if entry else "" for name, entry in code.edits.items()}
        return code.commit, blobs, is_exact

    edits = {name: blob for name, blob in saved.edits.items() if name != "scratch.py"}
    assert found() == (saved.commit, edits, True)
    (top / "new.py").write_text("slower")
    with pytest.raises(RaytrainError, match="Commit it together with its code"):
        found()
    commit_all(top)
    assert found() == (git(top, "rev-parse", "HEAD"), {}, False)
    (top / "new.py").write_text("saved new.py")
    commit_all(top)
    (top / "new.py").write_text("slower")
    assert found() == (saved.commit, edits, True)


def test_what_was_untracked_at_the_save_comes_from_the_commit_that_holds_the_baseline(history):
    top = history.top
    (top / "config.json").write_text("saved")
    saved = run(1.0).but(**provenance.__wrapped__(top, ()))
    history.save(1)
    commit_all(top)
    held = git(top, "rev-parse", "HEAD:config.json")
    (top / "config.json").write_text("slower")
    commit_all(top)
    code, is_exact = baseline_code(Project(top), top / NAME, saved)
    assert (code.commit, code.edits, is_exact) == (
        saved.commit,
        {"config.json": (held, False)},
        False,
    )


def test_a_file_that_came_with_the_baseline_is_a_change_if_the_save_used_nothing_untracked(history):
    top = history.top
    (top / "notes.txt").write_text("unread")
    saved = run(1.0).but(**provenance.__wrapped__(top, ()), inputs=Inputs(files={}))
    history.save(1)
    (top / "slow.yaml").write_text("added after the save")
    commit_all(top)
    assert baseline_code(Project(top), top / NAME, saved) == (Code(saved.commit), True)


def test_a_baseline_cannot_name_a_file_outside_the_repository(history):
    with pytest.raises(RaytrainError, match="no file of this repository"):
        history.code(commit=history.first, dirty=True, edits={"../a.py": "a" * 40})
