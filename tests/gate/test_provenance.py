"""Which code a run measured."""

import pytest
from builders import write_files
from environments import commit_all, git

from pytest_raytrain.results.provenance import provenance


def read(folder):
    return provenance.__wrapped__(folder, (folder / "baselines", folder / "out.json"))


@pytest.mark.parametrize(
    ("file", "dirty"),
    [
        ("mine.py", True),
        ("tests/test_new.py", True),
        ("baselines/box/default/a.json", False),
        ("out.json", False),
        ("tests/__pycache__/a.pyc", False),
    ],
)
def test_only_other_code_makes_a_tree_dirty(tmp_path, file, dirty):
    commit_all(write_files(tmp_path, {"mine.py": b""}))
    found = read(write_files(tmp_path, {file: b"new"}))
    assert (found["commit"], found["dirty"]) == (git(tmp_path, "rev-parse", "HEAD"), dirty)


def test_outside_git_there_is_no_commit(tmp_path):
    assert read(tmp_path).keys() == {"versions", "distributions"}


def test_the_digest_follows_every_distribution_but_the_projects_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site")
    before = read(tmp_path)["distributions"]
    origin = f'{{"url": "{tmp_path.as_uri()}"}}'.encode()
    write_files(tmp_path, {"site/mine-1.dev7.dist-info/direct_url.json": origin})
    assert read(tmp_path)["distributions"] == before
    write_files(tmp_path, {"site/library-2.dist-info/METADATA": b""})
    assert read(tmp_path)["distributions"] != before
