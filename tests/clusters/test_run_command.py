"""`raytrain run` on real Ray."""

import json
import sys
from pathlib import Path

from environments import commit_all

JOB = """
import sys, time, ray.data
from .steps import DECODE_S

def decode(batch):
    time.sleep(DECODE_S)
    return batch

rows = ray.data.from_items(list(range(int(sys.argv[1]))), override_num_blocks=1)
for batch in rows.map_batches(decode, batch_size=None).iter_batches():
    pass
"""


def test_a_module_is_compared_and_explained_whatever_the_projects_own_tests_need(repo):
    repo.write("conftest.py", "raise ImportError('only for the tests')")
    repo.write("pytest.ini", "[pytest]\naddopts = --an-option-of-that-conftest")
    repo.write("shop/job.py", JOB)
    repo.write("shop/steps.py", "DECODE_S = 0.01")
    commit_all(repo.path)
    repo.write("shop/steps.py", "DECODE_S = 1.5")
    options = ["--against", "HEAD", "--json", "result.json", "--raytrain-profile=never"]
    command = [Path(sys.executable).with_name("raytrain"), "run", "-m", "shop.job", *options]
    done = repo.pytester.run(*command, "--", "7", timeout=900)
    (result,) = json.loads((repo.path / "result.json").read_text())["results"]
    assert (done.ret, result["verdict"], result["rows"]) == (1, "regressed", 7 * result["rounds"])
    assert "limit      MapBatches(decode) takes" in done.stdout.str()
