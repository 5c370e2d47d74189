"""A replay of work on a cluster, with Ray's own workers and a store."""

import pytest
from builders import rounds_of
from environments import commit_all
from test_turns import WORK

from pytest_raytrain.sandbox.confinement import landlock_version

TESTS = (
    WORK.partition("def test_call")[0]
    + """
import importlib, ray

def on_a_worker(): compute(0.6 * importlib.import_module("only_" + "there").FACTOR)

def test_tasks(throughput, ray_cluster, s3_store, cores):
    cores(1.0)
    s3_store.client.list_buckets()
    task = ray.remote(on_a_worker)
    def job():
        began = time.monotonic()
        ray.get(task.remote())
        throughput.record("wall", time.monotonic() - began)
        throughput.record("wall_s", time.monotonic() - began, "s")
        return 100
    throughput(job)
"""
)


def test_a_module_that_only_a_worker_imports_is_replayed_in_slices_when_confined(repo, require):
    require(landlock_version(), "Landlock")
    repo.write("test_it.py", TESTS)
    repo.write("mine.py", "")
    repo.write("only_there.py", "FACTOR = 1")
    commit_all(repo.path)
    repo.write("test_unit.py", "import of_the_unit\ndef test_unit(): pass")
    repo.write("of_the_unit.py", "")
    saved = repo.run("--raytrain-save", "--raytrain-machine=laptop").result
    # Starting the cluster reads the modules of all tests, which is no test's own doing.
    names = saved["measurement"]["runs"][0]["inputs"]["files"].keys()
    assert names == {"conftest.py", "mine.py", "only_there.py", "pytest.ini", "test_it.py"}
    commit_all(repo.path)
    # Another kind of cluster runs the same code.
    assert repo.run("--mock-gpu").result["method"] == "inputs"
    repo.write("only_there.py", "FACTOR = 2")
    result = repo.run().result
    assert (result["verdict"], result["method"]) == ("regressed", "slices")
    assert result["changed_inputs"] == ["only_there.py"]
    assert result["change"] == pytest.approx(-0.5, abs=0.1)
    # The other side's slices passed on the wall's clock, and not on the workers' own.
    for one in rounds_of(result):
        assert (one["samples"]["wall"][0] > one["seconds"] + 0.3) == one["sliced"]
        assert ("wall_s" in one["samples"]) != one["sliced"]
