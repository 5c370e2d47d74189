"""A test's data flows one way, so no step of its path is taken again."""

from collections import Counter

import pytest
from test_replay import LAPTOP, SLOWED, save

from pytest_raytrain.sandbox.confinement import landlock_version

# The controlling run and both sides note in one log each time that these functions give a value.
TRACING = """
import atexit, sys
STEPS = {"judge": "gate/", "explain": "explain/", "read": "results/baseline_file.py"}
def trace(frame, event, returned):
    code = frame.f_code
    is_step = event == "return" and returned is not None
    if is_step and f"pytest_raytrain/{STEPS.get(code.co_name)}" in code.co_filename:
        with open(os.environ["LOG"], "a") as log:
            print(code.co_name, file=log)
sys.setprofile(trace)
atexit.register(sys.setprofile, None)
"""


@pytest.mark.parametrize("machine", [LAPTOP, "--raytrain-machine=runner"], ids=["own", "other"])
def test_a_replayed_test_is_judged_twice_explained_once_and_read_once(
    repo, require, tmp_path, machine
):
    require(landlock_version(), "Landlock")
    save(repo, SLOWED + TRACING)
    repo.write("mine.py", "SECONDS = 2")
    (tmp_path / "log").unlink()
    # A report file would also get the results so far, in case the run is killed.
    done = repo.pytester.run(*repo.command(machine))
    assert "run here side by side" in done.stdout.str()
    assert Counter((tmp_path / "log").read_text().split()) == {"judge": 2, "explain": 1, "read": 1}
