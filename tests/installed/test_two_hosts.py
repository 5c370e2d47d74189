"""As on KubeRay: the worker is another host, which has neither the plugin nor the project."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from environments import commit_all

from benchmarks.two_hosts import hosts
from perf_tests.test_recovery import RESTARTS_A_NODE
from pytest_raytrain.cluster.attached.project_code import project_modules

STEPS = f"""
import os, time, pytest_raytrain, ray

SECONDS = 0.1

def set_up():
    os.environ["SET_UP"] = "yes"

def on_the_worker(batch):
    assert ray.util.get_node_ip_address() == "{hosts.WORKER}"
    assert all("runtime_resources" in file for file in (__file__, pytest_raytrain.__file__))
    time.sleep(SECONDS)
    return batch
"""
MEASURED = """
import pytest, ray.data
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from mine import steps
from pytest_raytrain import metered

pytestmark = pytest.mark.throughput(min_rounds=2, max_rounds=2)

def rows(blocks):
    return ray.data.range(blocks, override_num_blocks=blocks).map_batches(steps.on_the_worker)

def test_stream(throughput, ray_cluster):
    throughput.stream(lambda: rows(1000).iter_batches(batch_size=1))

def test_job(throughput, ray_cluster, s3_store):
    place = {"path": s3_store.path("rows"), "filesystem": s3_store.filesystem}
    written = throughput.job(lambda: rows(1000).write_csv(**place), steady=True).rows
    listed = s3_store.client.list_objects_v2(Bucket="perf", Prefix=s3_store.key("rows"))
    assert len(listed["Contents"]) > written

def test_fit(throughput, make_trainer):
    def train():
        import imported_late
        for batch in metered([{"id": [1, 2]}] * 9, round_steps=3):
            steps.on_the_worker(batch)
    throughput.fit(lambda: make_trainer(train, num_workers=2, trainer_cls=DataParallelTrainer))
"""
TROUBLE = """
import os, time, pytest, ray
from pytest_raytrain import RaytrainError, cluster_fixture
from pytest_raytrain.measure.loop import Harness
from pytest_raytrain.workloads import RecoveryCase

hooked = cluster_fixture(runtime_env={"worker_process_setup_hook": "mine.steps.set_up"})

def test_hang(hooked, _raytrain_connection):
    def waits():
        yield os.environ["SET_UP"]
        time.sleep(600)
    task = ray.remote(waits).remote()
    assert ray.get(next(task)) == "yes"
    harness = Harness(timeout_s=1, location=_raytrain_connection)
    with pytest.raises(RaytrainError, match=r"did not finish(?s:.*)in waits\\n    time.sleep"):
        harness.within_deadline("Round 1", lambda: next(task))

def test_node_loss(make_trainer, train_faults, s3_store):
    make = RecoveryCase(files=2, rows_per_file=400, batch_size=20, epochs=2, max_cardinality=9)
    train_faults.kill_node(step=35)
    recovery = train_faults.run(make.prepare(s3_store, make_trainer), rows=800, epochs=2)
    assert 1 <= recovery.restarts <= int(os.environ["RESTARTS"])
    assert (recovery.lost, recovery.repeated) == ({}, {})
    assert recovery.faults[0].steps_lost == 3
    assert [epoch["rows"] for epoch in recovery.result.return_value] == [800, 800]
"""


@pytest.fixture
def on_two_hosts(repo, require):
    tools = all(map(shutil.which, ["unshare", "ip", "taskset", "minio"]))
    allowed = tools and not subprocess.run(["unshare", "--map-root-user", "true"]).returncode
    require(allowed, "unshare, ip and minio")
    repo.write("mine/__init__.py", "")
    repo.write("mine/steps.py", STEPS)
    repo.write("imported_late.py", "")

    def run(*options, worker_cores=None, **env):
        prefix = hosts.on_the_head(worker_cores)
        return repo.run(*hosts.OPTIONS, "--mock-gpu", *options, prefix=prefix, **env)

    return run


def test_a_stream_a_job_and_a_fit_are_measured_and_profiled_on_the_worker(repo, on_two_hosts):
    repo.write("test_it.py", MEASURED)
    done = on_two_hosts("--raytrain-profile=always", worker_cores=1)
    assert (done.status, len(done.results)) == (0, 3)
    for result in done.results:
        facts, rounds = result["machine"]["facts"], result["measurement"]["runs"][0]["rounds"]
        assert (facts["cores"], facts["nodes"], facts["ray_cpus"]) == ("1", "1", "2")
        assert {round_["machine"]["cpus"] for round_ in rounds} == {1}
        assert result["setting"]["cluster"] == "mock-gpu-attached"
        hottest = result["hot_spots"][0]
        assert (hottest["file"], hottest["source"]) == ("mine/steps.py", "time.sleep(SECONDS)")


def test_a_hang_is_located_and_a_fit_recovers_from_the_loss_of_its_host(repo, on_two_hosts):
    repo.write("test_it.py", TROUBLE)
    assert " 2 passed" in on_two_hosts("--raytrain-kill-nodes", RESTARTS=RESTARTS_A_NODE).text


def test_a_comparison_launches_each_side_once_and_alternates_their_streams(repo, on_two_hosts):
    repo.write("test_it.py", MEASURED)
    commit_all(repo.path)
    repo.write("mine/steps.py", STEPS.replace("SECONDS = 0.1", "SECONDS = 0.9"))
    done = on_two_hosts("-k", "stream", "--raytrain-against=HEAD")
    assert (done.result["verdict"], done.result["method"]) == ("regressed", "rounds")
    assert "MapBatches(on_the_worker)" in done.result["cause"]
    assert done.text.count("Comparing test_it.py::test_stream") == 1
    for side in (done.result, done.result["baseline"]):
        pairs = [{one["pair"] for one in run["rounds"]} for run in side["measurement"]["runs"]]
        assert pairs[:2] == [{0}, {1}]


def test_only_the_projects_own_modules_are_sent(tmp_path, monkeypatch):
    for name in [
        *("src/used/__init__.py", "src/unused/__init__.py", "src/huge/__init__.py", "helper.py"),
        *("conftest.py", "test_it.py", "setup.py", "not-a-name.py", "json.py", "data/a.py"),
        ".venv/lib/site-packages/library.py",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name in ("used", "huge"):
        with (tmp_path / "src" / name / "weights").open("w") as file:
            file.truncate(20_000_000)
    for folder in ("", "src", ".venv/lib/site-packages"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    monkeypatch.setitem(sys.modules, "used", __import__("used"))
    found = {str(Path(path).relative_to(tmp_path)) for path in project_modules(tmp_path)}
    assert found == {"src/used", "src/unused", "helper.py"}
