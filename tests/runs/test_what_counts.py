"""No edit of a tracked file is excused, other than by the rules. The table states them anew."""

import shutil
from pathlib import Path

import pytest
from builders import write_files
from environments import commit_all, git
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pytest_raytrain.inputs.counting import Entry, FileRules
from pytest_raytrain.model.measurement import Key, Machine
from pytest_raytrain.results.baselines import Baselines

TEST = b"""
import importlib, imported

def test_it(throughput, job):
    importlib.import_module("by_" + "name") if importlib.util.find_spec("by_name") else None
    for name in ("docs/read.txt", "site/read.css", "opened.py"):
        try:
            open(name).close()
        except FileNotFoundError:
            pass
    throughput(job)
"""
IMPORTED = b"def never_called():\n    import lazily, not_there_yet\n"
COUNTS = {
    **dict.fromkeys(["Makefile", "conf/gpu.json", "src/fast.c", "model.dvc", "uv.lock"], True),
    **dict.fromkeys([".github/ci.yml", "pkg/README.md", "pkg/docs/a.txt", "README.json"], True),
    **dict.fromkeys(["notes.md", "stub.pyi", "baselines/limits.json", "a b/é.csv"], True),
    **dict.fromkeys(["setup.py", "lazily.py", "by_name.py", "opened.py", "not_there_yet.py"], True),
    **dict.fromkeys(["docs/read.txt", "site/read.css"], True),
    **dict.fromkeys(["README.md", "CHANGELOG.rst", "LICENSE", "docs/index.md"], False),
    **dict.fromkeys(["site/app.js", "unused.py", "of_another_test.py"], False),
    "configs/a/default/model-2024010112.json": True,
    "other/baselines/laptop/default/test_x-0123456789.json": False,
}
"""Whether a change of each file counts for the test."""
ABSENT_AT_FIRST = {"not_there_yet.py", "stub.pyi", "CHANGELOG.rst"}
EDITS = st.dictionaries(
    st.sampled_from(sorted(COUNTS)), st.sampled_from(["write", "delete", "link"]), max_size=8
)


@pytest.fixture
def saved_repo(repo):
    files = dict.fromkeys(COUNTS.keys() - ABSENT_AT_FIRST, b"# Saved.\n")
    files |= {"test_it.py": TEST, "imported.py": IMPORTED}
    files["test_unit.py"] = b"try:\n    import of_another_test\nexcept ImportError:\n    pass\n"
    files["pytest.ini"] = b"[pytest]\nraytrain_unrelated = site/, *.ipynb\n"
    commit_all(write_files(repo.path, files))
    assert repo.run("--raytrain-save", "--raytrain-machine=laptop").status == 0
    commit_all(repo.path)
    git(repo.path, "tag", "saved")
    return repo


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(edits=EDITS, history=st.sampled_from(["staged", "committed", "shallow"]))
@example(dict.fromkeys(COUNTS, "write"), "staged")
@example(dict.fromkeys(COUNTS, "delete"), "committed")
@example({name: "write" for name, counts in COUNTS.items() if not counts}, "shallow")
@example({"Makefile": "write"}, "shallow")
def test_no_edit_is_excused_but_by_the_rules(saved_repo, tmp_path, edits, history):
    top, expected = saved_repo.path, set()
    git(top, "reset", "--hard", "saved")
    for name, edit in edits.items():
        (top / name).unlink(missing_ok=True)
        if edit == "write":
            write_files(top, {name: b"# Edited.\n"})
        elif edit == "link":
            (top / name).symlink_to("nowhere")
        is_a_change = edit != "delete" or name not in ABSENT_AT_FIRST
        if is_a_change and (COUNTS[name] or (edit == "link" and "test_x" not in name)):
            expected.add(name)
    git(top, "add", "--all")
    if history != "staged":
        git(top, "commit", "--allow-empty", "--message=Edits")
    if history == "shallow":
        shutil.rmtree(tmp_path / "shallow", ignore_errors=True)
        git(tmp_path, "clone", "--depth=1", top.as_uri(), "shallow")
        top = tmp_path / "shallow"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(top)
        result = saved_repo.run("--raytrain-affected", "--raytrain-replay=never").result
    assert (result["outcome"] == "skipped") == (not expected)
    # Without the history, the digest shows that something changed, and not what.
    if history != "shallow":
        assert set(result["changed_inputs"]) == expected


@pytest.mark.parametrize(
    ("glob", "excused"),
    [
        ("*.ipynb", ["shop/a.ipynb", "shop/deep/b.ipynb"]),
        ("deep", ["shop/deep/b.ipynb", "shop/deep/c.json"]),
        ("./deep/", ["shop/deep/b.ipynb", "shop/deep/c.json"]),
        ("/deep/**", ["shop/deep/b.ipynb", "shop/deep/c.json"]),
        ("**/c.json", ["shop/c.json", "shop/deep/c.json"]),
        ("../web", ["web/a.ipynb"]),
    ],
)
def test_a_glob_is_relative_to_the_project_however_it_is_typed(glob, excused):
    names = ["shop/a.ipynb", "shop/c.json", "shop/abc.json", "shop/deeper.json", "web/a.ipynb"]
    names += ["shop/deep/b.ipynb", "shop/deep/c.json"]
    rules = FileRules(root="shop", unrelated=[glob])
    assert [name for name in names if not rules.always_counts(name, Entry("a"))] == excused


def test_every_name_that_a_baseline_can_have_is_known_as_one():
    key = Key(test="test_it.py::test_it[a-1]", machine=Machine(name="laptop"))
    for other in (key, key.but(setting={"scale": "é"}), key.but(test="é", setting={"a": "b c"})):
        assert FileRules(baselines="anywhere").never_counts(
            str(Baselines(Path("anywhere")).path(other))
        )
