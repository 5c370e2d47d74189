"""Unedited scripts."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
import ray
from builders import rounds_of, write_files

from pytest_raytrain import RaytrainError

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
    try:
        DataParallelTrainer(
            train,
            train_loop_config=vars(parser.parse_args()),
            datasets={"train": ray.data.from_items(list(range(8)), override_num_blocks=1)},
            run_config=ray.train.RunConfig(name="fixed", storage_path=os.path.abspath("runs")),
        ).fit()
    except:
        os.system("touch handled")
    finally:
        ray.shutdown()
    os.system("touch published")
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
    ray.data.from_items(list(range(int(sys.argv[1])))).map(beside.same).write_csv(sys.argv[2])
os.chdir("/")
sys.exit(0)
"""

WRITES = """
import sys, ray.data
rows = ray.data.from_items([{"id": 0, "day": 1}, {"id": 1, "day": 2}], override_num_blocks=1)
rows.write_parquet(f"{sys.argv[1]}/added", partition_cols=["day"])
rows.write_csv(f"{sys.argv[1]}/replaced", mode=ray.data.SaveMode.OVERWRITE)
rows.write_csv(f"{sys.argv[1]}/new/folder")
rows.write_csv(sys.argv[2])
"""


def test_a_slowed_script_fails_and_its_real_checkpoints_are_left_alone(project):
    project.write("jobs/train.py", TRAIN)
    project.write("jobs/beside.py", "BATCH = 4")
    project.write("test_it.py", TEST)
    real = project.write("runs/fixed/checkpoint_manager_snapshot.json", "of a real run")
    outputs = [project.write(name, "real") for name in ("model.txt", "metrics.txt")]
    saved = project.run("--raytrain-save", STEP=0.1).result
    assert (saved["saved"], [one["rows"] for one in rounds_of(saved)]) == ("saved", [8] * 4)
    assert "trains on the dataset 'train'" in str(saved["guessed"])
    slowed = project.run(STEP=1.5).result
    assert (slowed["outcome"], slowed["verdict"]) == ("failed", "regressed")
    assert slowed["cause"].startswith("step")
    assert [path for path in project.path.glob("runs/**/*") if path.is_file()] == [real]
    assert real.read_text() == "of a real run"
    assert [path.read_text() for path in outputs] == ["real", "real"]
    assert not any((project.path / name).exists() for name in ("published", "handled", "at exit"))


@pytest.mark.throughput(min_rounds=1, max_rounds=1)
def test_a_job_leaves_the_users_datasets_as_they_were(throughput, ray_cluster, tmp_path):
    (tmp_path / "job.py").write_text(WRITES)
    with tempfile.TemporaryDirectory() as name:
        real = write_files(Path(name), {"added/real.parquet": b"1", "replaced/real.csv": b"2"})
        before = set(real.rglob("*"))
        assert throughput.script(tmp_path / "job.py", [real, tmp_path]).rows == 8
        assert set(real.rglob("*")) == before
        assert (real / "replaced/real.csv").read_text() == "2"
    assert len(list(tmp_path.glob("*.csv"))) == 3


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
def test_a_script_without_a_fit_is_a_job_and_leaves_the_process_as_it_was(
    throughput, ray_cluster, tmp_path
):
    def process():
        return list(sys.argv), list(sys.path), os.getcwd(), "LEFT_BEHIND" in os.environ  # noqa: PTH109

    folder = tmp_path / "my jobs"
    folder.mkdir()
    # As an editor on Windows saves it.
    (folder / "job.py").write_text(JOB, encoding="utf-8-sig", newline="\r\n")
    (folder / "beside.py").write_text("def same(row): return row")
    before = process()
    assert throughput.script(folder / "job.py", f"3 '{folder}/out'").rows == 6
    assert (process(), ray.is_initialized(), "beside" in sys.modules) == (before, True, False)


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
def test_mistakes_name_their_cause(throughput, ray_cluster, tmp_path, subtests):
    scripts = {
        "import argparse; argparse.ArgumentParser().parse_args()": r"exited with 2, .*'--wrong'",
        "import ray.data; ray.data.from_items([1, 2]).take_batch(1)": "or drew all its batches",
        "print('done')": "neither fitted a Ray Train V2 trainer nor wrote a dataset",
    }
    script = tmp_path / "script.py"
    with pytest.raises(RaytrainError, match=f"There is no script at {script}"):
        throughput.script(script)
    for text, message in scripts.items():
        script.write_text(text)
        with subtests.test(message), pytest.raises(RaytrainError, match=message):
            throughput.script(script, ["--wrong"])
    # None of those used up the test's one measurement.
    script.write_text(f"import ray.data; ray.data.from_items([1]).write_csv({str(tmp_path)!r})")
    assert throughput.script(script).rows == 2
