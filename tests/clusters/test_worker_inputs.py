"""What only a worker opens, on an attached cluster."""

import os
from functools import partial

from builders import write_files
from environments import commit_all
from test_attach import ENV

from pytest_raytrain.cluster.local import LocalCluster
from pytest_raytrain.cluster.shape import Shape

TESTS = """
import importlib, pytest, ray

@pytest.mark.throughput(max_rounds=1)
def test_task(throughput, ray_cluster):
    def work():
        importlib.import_module("ray_" + "library")
        return importlib.import_module("on_" + "worker").ROWS
    throughput(lambda: ray.get(ray.remote(work).remote()))
"""


def library(folder, version):
    info = f"ray_library-{version}.dist-info"
    files = {"ray_library.py": "", f"{info}/RECORD": "ray_library.py,,\n"}
    files[f"{info}/METADATA"] = f"Name: ray-library\nVersion: {version}\n"
    for old in folder.glob("*.dist-info"):
        old.rename(folder / info)
    return write_files(folder, {name: text.encode() for name, text in files.items()})


def test_an_attached_cluster_reports_its_copies_of_the_modules_and_its_own_packages(repo, outside):
    repo.write("test_it.py", TESTS)
    repo.write("on_worker.py", "ROWS = 1")
    repo.write("unused.py", "")
    commit_all(repo.path)
    env = {**os.environ, "PYTHONPATH": str(library(outside, 1))}
    cluster = LocalCluster(Shape(kind="custom", num_cpus=1), env)
    try:
        options = [f"--raytrain-address={cluster.address}", "--raytrain-replay=never"]
        # Ray reads some of these variables as it is imported, so a warm pytest would not do.
        run = partial(repo.run, *options, process=True, **ENV)
        saved = run("--raytrain-save", "--raytrain-machine=laptop").result
        inputs = saved["measurement"]["runs"][0]["inputs"]
        assert inputs["files"].keys() == {"conftest.py", "on_worker.py", "pytest.ini", "test_it.py"}
        assert (inputs["on_workers"], "ray" in inputs["packages"]) == ({"ray-library": "1"}, True)
        repo.write("on_worker.py", "ROWS = 1  # An edit.")
        library(outside, 2)
        result = run().result
        assert result["changed_inputs"] == ["on_worker.py"]
        assert result["other_packages"] == ["ray-library 1 → 2 on the workers"]
    finally:
        cluster.service.stop()
