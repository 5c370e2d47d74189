"""Unedited scripts in a test."""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import ray
from builders import rounds_of, write_files
from environments import commit_all
from pyarrow.fs import FileSelector

from pytest_raytrain import RaytrainError
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.resources.scripts import script_host
from pytest_raytrain.plugin.stash import EARLIER_KIND, MEASURED_TEST
from pytest_raytrain.sandbox import confinement
from pytest_raytrain.throughput import Throughput

ONE_ROUND = pytest.mark.throughput(min_rounds=1, max_rounds=1)

TRAIN = """
import argparse, atexit, os, sys, tempfile, time, ray, ray.data, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def train(config):
    import beside
    assert ray.train.get_checkpoint() is None
    assert os.environ["FROM_INIT"] + os.environ["FROM_SCRIPT"] == "12"
    open(config["model"], "w").write("hardly trained")
    for _ in range(10**6):
        for _ in ray.train.get_dataset_shard("train").iter_batches(batch_size=beside.BATCH):
            time.sleep(config["step"])
        with tempfile.TemporaryDirectory() as folder:
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder))

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--step", type=float, required=True)
    parser.add_argument("--model", default=os.path.abspath("model.txt"))
    atexit.register(lambda: open("at exit", "w"))
    metrics = open("metrics.txt", "w")
    os.environ["FROM_SCRIPT"] = "2"
    ray.init(address="auto", runtime_env={"env_vars": {"FROM_INIT": "1"}})
    while True:
        try:
            DataParallelTrainer(
                train,
                train_loop_config=vars(parser.parse_args()),
                datasets={"train": ray.data.from_items(list(range(8)), override_num_blocks=1)},
                run_config=ray.train.RunConfig(name="fixed", storage_path=os.environ["REAL"]),
            ).fit()
        except:
            os.system("touch handled")
"""

TEST = """
import os, pytest

@pytest.mark.throughput(min_rounds=4, max_rounds=4)
def test_it(throughput, ray_cluster):
    throughput.script("jobs/train.py", ["--step", os.environ["STEP"]], train_s=0)
"""

JOB = """
import os, sys, ray, ray.data, beside
os.environ["LEFT_BEHIND"] = "1"
with ray.init(num_cpus=64):
    assert ray.cluster_resources()["CPU"] == float(sys.argv[3])
    ray.data.from_items(list(range(int(sys.argv[1])))).map(beside.same).write_csv(sys.argv[2])
os.chdir("/")
sys.exit(0)
"""

EXPORT = """
import sqlite3, ray.data
with sqlite3.connect("events.db") as db:
    rows = [{"id": number} for number, in db.execute("select id from pending limit 3")]
    ray.data.from_items(rows, override_num_blocks=1).write_csv("archive")
    db.execute("delete from pending")
"""

LONG = """
import sys, time, ray.data
from pytest_raytrain.scripts.child import steady
steady.LONG_S, steady._MANY_BLOCKS = 0, 12
%s
def slow(batch):
    time.sleep(0.1)
    return batch

ray.data.range(%d, override_num_blocks=%d).map_batches(slow).write_csv(sys.argv[1])
open(sys.argv[1] + "/done", "w")
"""


@pytest.fixture
def here(monkeypatch, request):
    """A small project around the test, in a place that a script may not write."""
    with tempfile.TemporaryDirectory() as name:
        folder, stash = Path(name, "shop"), request.config.stash
        folder.mkdir()
        monkeypatch.setitem(stash._storage, SETTINGS, stash[SETTINGS]._replace(root=folder))
        monkeypatch.chdir(folder)
        yield folder


def test_a_slowed_script_fails_and_nothing_real_is_touched_though_it_ignores_its_end(repo, outside):
    repo.write("jobs/train.py", TRAIN)
    repo.write("jobs/beside.py", "BATCH = 4")
    repo.write("jobs/unused.py", "")
    repo.write("test_it.py", TEST)
    write_files(outside, {"fixed/checkpoint_manager_snapshot.json": b"of a real run"})
    outputs = [repo.write(name, "real") for name in ("model.txt", "metrics.txt")]
    commit_all(repo.path)
    saved = repo.run("--raytrain-save", STEP=0.1, REAL=outside).result
    assert (saved["saved"], [round_["rows"] for round_ in rounds_of(saved)]) == ("saved", [8] * 4)
    assert "trains on the dataset 'train'" in str(saved["guessed"])
    reached = saved["measurement"]["runs"][-1]["inputs"]["files"]
    assert [name for name in reached if "jobs" in name] == ["jobs/beside.py", "jobs/train.py"]
    slowed = repo.run(STEP=1.5, REAL=outside).result
    assert (slowed["outcome"], slowed["verdict"]) == ("failed", "regressed")
    assert slowed["cause"].startswith("step")
    assert [path.read_text() for path in outside.rglob("*.*")] == ["of a real run"]
    assert [path.read_text() for path in outputs] == ["real", "real"]
    assert not any((repo.path / name).exists() for name in ("handled", "at exit"))


@ONE_ROUND
def test_each_run_starts_from_the_same_files_and_the_real_ones_stay(throughput, ray_cluster, here):
    (here / "export.py").write_text(EXPORT)
    with closing(sqlite3.connect(here / "events.db")) as db:
        db.executescript("create table pending (id); insert into pending values (1), (2), (3);")
        measured = throughput.script("export.py")
        assert db.execute("select count(*) from pending").fetchone() == (3,)
    assert (measured.rows, measured.metrics["startup_s"] > 0) == (3, True)
    assert sorted(path.name for path in here.iterdir()) == ["events.db", "export.py"]


@ONE_ROUND
def test_a_job_has_the_tests_shape_and_store_and_leaves_the_test_as_it_was(
    throughput, ray_cluster, s3_store, tmp_path, here, request
):
    def process():
        return list(sys.argv), list(sys.path), Path.cwd(), "LEFT_BEHIND" in os.environ

    folder = tmp_path / "my jobs"
    folder.mkdir()
    # As an editor on Windows saves it.
    (folder / "job.py").write_text(JOB, encoding="utf-8-sig", newline="\r\n")
    (folder / "beside.py").write_text("def same(row): return row")
    keys = f"{s3_store.access_key}:{s3_store.secret_key}"
    url = f"s3://{keys}@{s3_store.path('out')}?endpoint_override={s3_store.endpoint}"
    before, held = process(), ray.put("the test's own")
    args = [3, f"{url}&region={s3_store.region}", ray_cluster.resources["CPU"]]
    assert throughput.script(folder / "job.py", args, count=lambda _: 5).rows == 15
    assert (process(), ray.get(held), "beside" in sys.modules) == (before, "the test's own", False)
    assert len(s3_store.filesystem.get_file_info(FileSelector(s3_store.path("out")))) == 6
    counts = request.node.stash[MEASURED_TEST].observed().measurement.counts
    lines = [place.line for place in counts["operator_bytes"].places.values()]
    assert {line.partition(":")[0] for line in lines} == {"job.py"}


@ONE_ROUND
def test_a_write_elsewhere_names_the_path_and_is_allowed_by_writes(throughput, ray_cluster, here):
    real = write_files(here.parent / "models", {"model.bin": b"trained"})
    text = (
        "import ctypes, ray, ray.data\n"
        "save = lambda: ctypes.CDLL(None).open(b'%s/model.bin', 0o1001)\n"
        "assert ray.get(ray.remote(save).remote()) > 0, 'could not save'\n"
        "print(ray.data.range(9).filter(lambda row: row['id'] < 2).count())"
    )
    (here / "job.py").write_text(text % real)
    refusal = f"(?s)could not save.* write to {real}/model.bin. Pass writes='{real}'"
    with pytest.raises(RaytrainError, match=refusal):
        throughput.script("job.py")
    assert (real / "model.bin").read_text() == "trained"
    assert throughput.script("job.py", writes=real).rows == 9
    assert (real / "model.bin").read_text() == ""


def test_mistakes_name_their_cause(request, ray_cluster, here, monkeypatch):
    request.node.stash[EARLIER_KIND] = lambda: None
    throughput, script = Throughput(None, lambda: script_host(request)), here / "script.py"
    with pytest.raises(RaytrainError, match=f"There is no script at {script}"):
        throughput.script(script)
    script.write_text("import argparse; argparse.ArgumentParser().parse_args()")
    with pytest.raises(RaytrainError, match=r"exited with 2, .*'--wrong'"):
        throughput.script(script, ["--wrong"])
    monkeypatch.setattr(confinement, "landlock_version", lambda: 0)
    with pytest.raises(RaytrainError, match=r'no Landlock.* pass writes="/"'):
        throughput.script(script)
    with pytest.raises(RaytrainError, match="neither fitted a Ray Train V2 trainer nor ran"):
        throughput.script(script, writes="/")


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
def test_a_script_that_writes_for_long_is_cut_into_rounds(throughput, ray_cluster, here, tmp_path):
    (here / "job.py").write_text(LONG % ("", 5000, 5000))
    measured = throughput.script("job.py", [tmp_path])
    assert (measured.rounds, measured.metrics["startup_s"] > 0) == (2, True)
    assert not (tmp_path / "done").exists()
    assert {path.read_text().count("\n") for path in tmp_path.iterdir()} == {2}


@ONE_ROUND
def test_a_script_that_has_imported_ray_train_is_not_cut(throughput, ray_cluster, here, tmp_path):
    (here / "job.py").write_text(LONG % ("import ray.train", 16, 16))
    assert throughput.script("job.py", [tmp_path]).rows == 16
