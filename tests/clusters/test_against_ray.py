"""A comparison of real Ray work: an ingest, a job, a fit, a script and a recovery."""

from builders import rounds_of
from test_turns import compared

# Fewer than five rounds are never sliced. Beside our other tests, a sleep can look CPU-bound.
TESTS = """
import mine, pytest, ray.data, ray.train, tempfile, time
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from pytest_raytrain import Gate, metered, timed

def slow(batch, seconds):
    time.sleep(seconds)
    return batch

@pytest.mark.throughput(max_rounds=3)
def test_ingest(throughput, ray_cluster):
    rows = ray.data.range(8, override_num_blocks=1)
    dataset = rows.map_batches(slow, fn_args=[0.5 * mine.FACTOR])
    throughput.ingest(lambda: dataset.iter_batches(batch_size=4))

def train():
    for _ in metered([[0] * 10] * 71, round_steps=10):
        with timed("augment"):
            time.sleep(0.02 * mine.FACTOR)

@pytest.mark.throughput(max_rounds=4)
def test_fit(throughput, make_trainer):
    throughput.fit(lambda: make_trainer(train, trainer_cls=DataParallelTrainer))

@pytest.mark.throughput(max_rounds=3)
def test_job(throughput, ray_cluster, tmp_path):
    rows = ray.data.range(8, override_num_blocks=1)
    throughput.job(lambda: rows.map_batches(slow, fn_args=[0.5 * mine.FACTOR]).write_csv(tmp_path))

@pytest.mark.throughput(max_rounds=4)
def test_script(throughput, ray_cluster):
    throughput.script("train.py", train_s=0)

def resume():
    resumed = ray.train.get_checkpoint()
    for _ in range(1 if resumed else 2):
        for _ in metered([[0] * 5] * 2):
            time.sleep(0.1)
        with tempfile.TemporaryDirectory() as folder:
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder))

@pytest.mark.throughput(max_rounds=1, tolerance=0.9, metrics={"recovery_s": Gate(tolerance=9)})
def test_recovery(throughput, train_faults, make_trainer):
    train_faults.kill_worker(step=3)
    train_faults.run(lambda: make_trainer(resume, trainer_cls=DataParallelTrainer, max_failures=1))
"""

# Its first pass is long enough to be cut into rounds, which the second then takes back.
SCRIPT = """
import mine, ray.data, ray.train, time
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def train():
    shard, size = ray.train.get_dataset_shard("train"), 1
    while True:
        for _ in shard.iter_batches(batch_size=size):
            time.sleep(0.5 if size == 1 else 0.2 * mine.FACTOR)
        size = 8

DataParallelTrainer(train, datasets={"train": ray.data.from_items(list(range(8)))}).fit()
"""


def test_each_kind_of_work_takes_turns_on_two_clusters(repo):
    repo.write("train.py", SCRIPT)
    found = compared(repo, TESTS, "FACTOR = 1", "FACTOR = 6")
    assert {name: one["method"] for name, one in found.items()} == dict.fromkeys(found, "rounds")
    ingest, fit, recovery = (found[name] for name in ("ingest", "fit", "recovery"))
    assert (ingest["verdict"], fit["verdict"]) == ("regressed", "regressed")
    assert "MapBatches(slow)" in ingest["cause"]
    assert fit["cause"].startswith("augment")
    # Its rounds sleep 0.2 s, and a turn of the other side 2.4 s. No round may have one in it.
    assert max(one["seconds"] for one in rounds_of(fit["baseline"])) < 2
    assert (recovery["outcome"], recovery["recoveries"][0]["restarts"]) == ("passed", 1)
    assert recovery["metrics"]["recovery_s"]["baseline"] > 0
    job, script = found["job"], found["script"]
    assert (job["verdict"], script["verdict"]) == ("regressed", "regressed")
    assert "MapBatches(slow)" in job["cause"]
    assert script["cause"].startswith("step")
