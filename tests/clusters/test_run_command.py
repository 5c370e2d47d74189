"""`raytrain run` on real Ray."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from builders import IS_OLD_RAY, rounds_of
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
    options.append("--raytrain-cluster=cpu")
    command = [Path(sys.executable).with_name("raytrain"), "run", "-m", "shop.job", *options]
    done = repo.pytester.run(*command, "--", "7", timeout=900)
    (result,) = json.loads((repo.path / "result.json").read_text())["results"]
    assert (done.ret, result["verdict"], result["rows"]) == (1, "regressed", 7 * result["rounds"])
    assert result["setting"] == {"cluster": "cpu"}
    assert "limit      MapBatches(decode) at shop/job.py:9 takes" in done.stdout.str()


COUNT_THEN_WRITE = """
import os, subprocess, sys, time, ray.data

def clean(batch):
    time.sleep(1.5)
    return batch

ray.init(num_cpus=3)
assert ray.cluster_resources()["CPU"] == 3
rows = ray.data.range(800, override_num_blocks=2).map_batches(clean, batch_size=None)
print("rows:", rows.count())
rows.filter(lambda row: row["id"] < 5).write_csv("out")
open("model.txt", "w").write("overwritten")
open(sys.argv[1] + "/allowed", "w")
"""

REFUSED = """
import os, subprocess, sys, pyarrow.fs, ray.data
os.environ["HF_TOKEN"] = "hf_NOTAREALONE123"
store = pyarrow.fs.S3FileSystem(endpoint_override="http://127.0.0.1:9", region="x", anonymous=True)
def write():
    ray.data.range(3).write_csv("prod/events", filesystem=store, mode=ray.data.SaveMode.OVERWRITE)
def insert():
    ray.data.range(3).write_sql("INSERT INTO t VALUES(?)", int)
def in_a_subprocess():
    source = open(__file__).read().partition("def insert")[0]
    done = subprocess.run([sys.executable, "-c", source + "write()"], capture_output=True)
    raise RuntimeError(done.stderr.decode())
def with_checkpoints():
    from ray.data.checkpoint import CheckpointConfig
    rows = ray.data.range(3)
    rows.context.checkpoint_config = CheckpointConfig("id", "prod/done", override_filesystem=store,
        override_backend=ray.data.checkpoint.CheckpointBackend.CLOUD_OBJECT_STORAGE)
    rows.write_csv("out")
def tune():
    from ray.train._internal.storage import StorageContext
    StorageContext("prod/trials", "run", storage_filesystem=store)
in_a_task = lambda: ray.get(ray.remote(write).remote())
for call in (write, in_a_task, in_a_subprocess, insert, with_checkpoints, tune):
    try:
        call()
    except Exception as error:
        print("refused:", str(error).splitlines()[-1])
subprocess.run(["touch", sys.argv[1], "--", os.environ["HF_TOKEN"] + "/x"], check=True)
"""

ENDLESS = """
import time, ray.data

def slow(batch):
    time.sleep(0.1)
    return batch

pool = ray.data.TaskPoolStrategy(size=1)
rows = ray.data.range(20_000, override_num_blocks=2000)
try:
    for _ in rows.map_batches(slow, compute=pool, num_cpus=0.5, batch_size=None).iter_rows():
        pass
except BaseException:
    time.sleep(600)
"""

TRAINS = """
import os, time, ray.data, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def train():
    for _ in range(%d):
        for _ in ray.train.get_dataset_shard("train").iter_batches(batch_size=10):
            time.sleep(0.25)

ray.init(num_cpus=4)
rows = ray.data.range(40, override_num_blocks=1).map(lambda row: row).materialize()
config = ray.train.RunConfig(name="prod", storage_path=os.path.abspath("runs"))
DataParallelTrainer(train, datasets={"train": rows}, run_config=config).fit()
open("published", "w")
"""


def start(repo, *arguments):
    command = [Path(sys.executable).with_name("raytrain"), "run", "--json=result.json", *arguments]
    env = os.environ | {"COLUMNS": "250", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ADDRESS": "local"}
    return subprocess.Popen(
        command, cwd=repo.path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(repo, process):
    with process:
        print(text := process.communicate(timeout=600)[0])
    (result,) = json.loads((repo.path / "result.json").read_text())["results"]
    return process.returncode, text, result


@pytest.mark.skipif(IS_OLD_RAY, reason="this Ray copies a source for each run")
def test_a_script_runs_once_in_a_copy_and_is_explained_whole(repo, outside):
    repo.write("job.py", COUNT_THEN_WRITE)
    model = repo.write("model.txt", "trained")
    status, text, result = finish(repo, start(repo, "job.py", f"--write={outside}", "--", outside))
    assert (status, text.count("rows: 800"), result["rows"]) == (0, 1, 800)
    assert result["explanation"]["bottleneck"].count("MapBatches(clean)") == 1
    assert [(spot["file"], spot["line"]) for spot in result["hot_spots"]] == [("job.py", 4)]
    figures = [
        (found["line"], found["rows_in"], found["rows_out"]) for found in result["executions"]
    ]
    assert figures == [(10, 800, 800), (11, 800, 5)]
    assert "limit      MapBatches(clean) at job.py:9 takes" in text
    assert "ReadRange and MapBatches(clean) ran at job.py:10, and again at job.py:11" in text
    script = result["script"]
    parts = [script[name] for name in ("imports_s", "connecting_s", "datasets_s")]
    assert min(parts) > 0
    assert sum(parts) < script["seconds"] + 0.5
    kept = Path(script["kept_in"], repo.path.name)
    assert f"kept in {script['kept_in']}" in text
    assert ((kept / "model.txt").read_text(), model.read_text()) == ("overwritten", "trained")
    assert [(folder / "out").exists() for folder in (kept, repo.path)] == [True, False]
    assert (outside / "allowed").exists()


def test_writes_elsewhere_are_refused_and_the_scripts_secrets_are_hidden(repo, outside):
    repo.write("job.py", REFUSED)
    status, text, result = finish(repo, start(repo, "job.py", "--", outside / "marker.txt"))
    refused = [line for line in text.splitlines() if line.startswith("refused:")]
    places = [line.partition("--write=")[2].split()[0] for line in refused]
    assert places == [*["s3://prod/events"] * 3, "sql://", "s3://prod/done", "s3://prod/trials/run"]
    assert (status, list(outside.iterdir())) == (1, [])
    assert re.search(f"to {outside}/marker.txt.* --write={outside} ", result["failure"])
    assert "or --in-place" in result["failure"]
    assert ("<HF_TOKEN>" in result["failure"], "NOTAREALONE" in json.dumps(result)) == (True, False)


def test_ctrl_c_gives_the_report_of_the_rows_that_went_through_and_kills_a_deaf_script(repo):
    repo.write("job.py", ENDLESS)
    process = start(repo, "job.py")
    lines = (line for line in process.stdout if "rows/s so far" in line)
    assert "job.py:10" in next(lines)
    next(lines)
    process.send_signal(signal.SIGINT)
    status, text, result = finish(repo, process)
    (execution,) = result["executions"]
    assert (status, result["script"]["ending"]) == (0, "was ended by SIGINT")
    assert "did not end when it was told to, and was killed" in text
    # The read runs far ahead of the map, and a few blocks are always under way.
    assert 0 < execution["rows_out"] - 10 <= result["rows"] <= execution["rows_out"] + 40
    assert execution["rows_in"] == result["rows"]
    # The dataset was still running, and its time is not the script's own.
    outside_s = rounds_of(result)[0]["stages"]["consumer"].get("outside the loop", 0)
    assert outside_s < result["script"]["seconds"] - execution["seconds"]


def test_a_training_is_ended_once_its_rate_has_settled(repo):
    repo.write("train.py", TRAINS % 10**6)
    status, text, result = finish(repo, start(repo, "train.py", "--raytrain-profile=never"))
    assert (status, result["measurement"]["kind"]) == (0, "fit")
    assert ("settled" in result["script"]["ending"], result["rows"] % 40) == (True, 0)
    assert "train.py:10  40 rows in" in text
    assert "train.py:12  the fit" in text
    assert not list(Path(result["script"]["kept_in"]).rglob("published"))
    assert not (repo.path / "runs").exists()


def test_in_place_a_script_has_all_its_effects(repo):
    repo.write("train.py", TRAINS % 3)
    status, _, result = finish(repo, start(repo, "train.py", "--in-place"))
    assert (status, result["script"]["ending"]) == (0, None)
    assert [round_["rows"] for round_ in rounds_of(result)] == [40, 40]
    assert [(repo.path / name).exists() for name in ("published", "runs/prod")] == [True, True]
    assert [found["runs"] for found in result["executions"]] == [1, 3]


@pytest.mark.parametrize(("code", "status"), [("pass", 0), ("exit(7)", 7), ("os._exit(0)", 0)])
def test_in_place_the_command_has_the_scripts_own_status(repo, code, status):
    repo.write("job.py", f"import os; {code}")
    assert finish(repo, start(repo, "job.py", "--in-place"))[0] == status


def test_a_script_that_has_no_rows_when_it_is_ended_says_what_it_was_doing(repo):
    repo.write("job.py", "import time\ntime.sleep(600)")
    status, _, result = finish(repo, start(repo, "job.py", "--for=3"))
    assert (status, result["failure"]) == (
        1,
        "job.py had no rows yet, and was ended by --for=3: running job.py:2.",
    )
