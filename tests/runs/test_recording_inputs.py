"""What recording a test's inputs costs, and when it leaves them unknown."""

import re

import pytest
from test_inputs import write_tests
from test_replay import SLOWED, save

from pytest_raytrain.sandbox.confinement import landlock_version


@pytest.fixture(autouse=True)
def _landlock(require):
    require(landlock_version(), "Landlock")


FLOOD = """
def test_flood():
    for number in range(40_000):
        open(("conftest.py", "pytest.ini")[number % 2]).close()
"""


def test_a_unit_test_that_opens_many_files_leaves_the_inputs_known(repo):
    save(repo, FLOOD + SLOWED)
    assert repo.run().result["method"] == "inputs"


def test_a_run_that_measures_nothing_has_git_look_at_no_file(repo, tmp_path):
    save(repo, SLOWED + "def test_unit(): pass")
    done = repo.run("-k", "unit", GIT_TRACE=tmp_path / "trace")
    listings = re.findall(
        r"built-in: git (ls-files|status|hash-object)(.*)", (tmp_path / "trace").read_text()
    )
    assert (done.status, listings) == (0, [("ls-files", " -z --recurse-submodules")])


def test_a_file_that_is_edited_during_a_save_leaves_the_inputs_unknown(repo):
    edits = "\ndef test_edits(take):\n    take(1)\n    open('mine.py', 'a').write('#')"
    repo.write("mine.py", "")
    write_tests(repo, {"edits": ("import mine", "1")})
    repo.write("test_edits.py", f"import mine{edits}")
    result = repo.run("--raytrain-save").result
    assert "its inputs are unknown, as mine.py was written during the run" in result["note"]
    assert result["measurement"]["runs"][0]["inputs"] is None
