"""The stages of a user's own pipelines, on real Ray. Sleeps give each a least cost."""

import time

import numpy as np
import pyarrow as pa
import pytest
import ray.data
from builders import IS_OLD_RAY, measurement
from ray.data.block import BlockMetadata
from ray.data.collate_fn import NumpyBatchCollateFn

from pytest_raytrain import cluster_fixture
from pytest_raytrain.explain import stages
from pytest_raytrain.explain.explanation import explain
from pytest_raytrain.explain.pipeline import pipeline_of
from pytest_raytrain.measure.batches import TimedPass, time_batches, time_call
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.measure.metrics import new_round
from pytest_raytrain.model.measurement import Run
from pytest_raytrain.model.stage_seconds import PLANNING, STARTING
from pytest_raytrain.ray_compat.datasets.timings import timing_datasets

NEEDS_BLOCK_TIMES = pytest.mark.skipif(IS_OLD_RAY, reason="this Ray does not time its blocks")

small_store = cluster_fixture(object_store_memory=80 * 2**20)


class SlowDatasource(ray.data.Datasource):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def estimate_inmemory_data_size(self):
        return None

    def get_read_tasks(self, *_, **__):
        def read():
            time.sleep(self.seconds)
            return [pa.table({"id": range(8)})]

        return [ray.data.ReadTask(read, BlockMetadata(8, None, None, None))]


class Collate(NumpyBatchCollateFn):
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, batch):
        time.sleep(self.seconds)
        return batch


def pipeline(read=0, work=0):
    def decode(batch):
        time.sleep(work)
        return batch

    source = ray.data.read_datasource(SlowDatasource(read), override_num_blocks=1)
    return source.map_batches(decode, batch_size=None)


def round_of(done):
    fields = {"rows": done.rows, "seconds": done.seconds, "ranks": [done.stage_totals]}
    return new_round("", batches=None, samples={}, readings=Readings(), **fields)


def seconds_of(round_):
    return {name: cost.seconds * round_.rows for name, cost in stages.costs(round_).items()}


def test_each_stage_of_an_ingest_gets_its_own_time(ray_cpu_cluster, subtests):
    if IS_OLD_RAY:
        pytest.skip("this Ray does not time fused operators apart")

    def measure(read=0, work=0, collate=0, step=0):
        batches = pipeline(read, work).iter_torch_batches(batch_size=8, collate_fn=Collate(collate))
        return round_of(time_batches(lambda: batches, step, None))

    measure()
    slow_s = 1.5 + 4 * measure().seconds  # Well above what a busy machine adds.
    for slowed, stage, bound in [
        ("read", "ReadSlow", "reading"),
        ("work", "MapBatches(decode)", "preprocessing"),
        ("collate", "collate", "consumer"),
        ("step", "step", "consumer"),
    ]:
        with subtests.test(slowed):
            # A step is the limit only if the consumer waits for under a tenth of the time.
            round_ = measure(**{slowed: slow_s * (4 if slowed == "step" else 1)})
            seconds = seconds_of(round_)
            assert seconds.keys() >= {"fetch", "batch", "format", "copy to device"}
            assert [name for name in seconds if seconds[name] >= 0.99 * slow_s] == [stage]
            found = explain(measurement(Run(rounds=[round_])))
            assert (found.bound, found.explanation.bottleneck) == (bound, stage)
    assert not hasattr(type(pipeline().iterator())._to_ref_bundle_iterator, "__wrapped__")


@NEEDS_BLOCK_TIMES
def test_an_actor_that_starts_slowly_binds_a_pass(ray_cpu_cluster):
    class Model:
        def __init__(self):
            time.sleep(3)

        def __call__(self, batch):
            return batch

    dataset = ray.data.from_items([1]).map_batches(
        Model, batch_size=None, compute=ray.data.ActorPoolStrategy(size=1)
    )
    round_ = round_of(time_batches(dataset.iter_batches, 0, None))
    assert 3 <= seconds_of(round_)["starting workers"] < round_.seconds
    assert explain(measurement(Run(rounds=[round_]))).bound == "start-up"


def test_every_way_to_run_a_dataset_counts_an_operator_once_a_round(ray_cpu_cluster):
    dataset = pipeline(work=0.5)
    (shard,) = dataset.streaming_split(1)
    ways = [
        lambda: time_call(lambda: dataset.limit(8).materialize().count()),
        *[lambda: time_batches(shard.iter_batches, 0, None)] * 2,
    ]
    for way in ways:
        round_ = round_of(way())
        (seconds,) = [s for name, s in seconds_of(round_).items() if "(decode)" in name]
        assert 0.5 <= seconds <= sum(round_.stages.preprocess.values()) * 1.001 <= round_.seconds
    done = dataset.materialize()
    assert round_of(time_batches(done.limit(4).iter_batches, 0, None)).stages.preprocess == {}


@pytest.mark.throughput(max_rounds=2)
def test_a_stream_has_stages_and_leaves_nothing_running(throughput, ray_cpu_cluster):
    class Decode:
        def __call__(self, batch):
            time.sleep(0.1)
            return batch

    dataset = ray.data.range(10**6, override_num_blocks=100).map_batches(
        Decode, batch_size=10, compute=ray.data.ActorPoolStrategy(size=1)
    )
    dataset.context.target_max_block_size = 80
    held = iter(dataset.iter_batches(batch_size=10))
    measured = throughput.stream(lambda: (batch for batch in held))
    (run,) = throughput._test.observed().measurement.runs
    assert (measured.rounds, measured.metrics["first_batch_s"] > 0.1) == (2, True)
    assert stages.mean_costs(run.rounds)["MapBatches(Decode)"].seconds > 0.005
    cpus = ray_cpu_cluster.resources["CPU"]
    assert ray.get(ray.remote(num_cpus=cpus)(lambda: "free").remote(), timeout=120) == "free"


def test_a_dataset_says_for_how_long_it_has_made_rows(ray_cpu_cluster):
    with timing_datasets() as timings:
        assert timings.seconds_making_rows() is None
        began = time.time()
        next(iter(ray.data.range(4).iter_batches()))
        making_s = timings.seconds_making_rows()
    assert making_s is None if IS_OLD_RAY else 0 < making_s <= time.time() - began


@pytest.mark.throughput(max_rounds=1)
def test_spilling_and_the_stores_cpu_are_recorded(throughput, small_store, s3_store):
    def job():
        held = [ray.put(np.zeros(30 * 2**20, np.uint8)) for _ in range(4)]
        for _ in range(20):
            s3_store.client.put_object(Bucket=s3_store.bucket, Key=s3_store.key("a"), Body=b"")
        return len(held)

    metrics = throughput(job).metrics
    assert metrics["spilled_bytes"] >= 30 * 2**20
    assert 0 < metrics["store_cpu_share"] < 1
    assert throughput._test.observed().measurement.runs[0].rounds[0].stages is None


class SlowToPlan(ray.data.Datasource):
    def estimate_inmemory_data_size(self):
        return 8

    def get_read_tasks(self, parallelism, **_):
        time.sleep(0.5)
        about = BlockMetadata(num_rows=1, size_bytes=8, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(lambda: [pa.table({"id": [1]})], about)]


def test_the_drivers_planning_is_a_stage_of_its_own(ray_cpu_cluster):
    def batches():
        time.sleep(0.5)
        return ray.data.read_datasource(SlowToPlan()).iter_batches()

    began = time.monotonic()
    stage_totals = time_batches(batches, 0, None).stage_totals.seconds
    assert 1.0 <= stage_totals[PLANNING] <= time.monotonic() - began - stage_totals.get(STARTING, 0)


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
def test_objects_that_a_process_only_maps_count_in_the_stores_peak(throughput, ray_cpu_cluster):
    kept = []
    measured = throughput(lambda: kept.append(ray.get(ray.put(np.ones(10**7, np.uint8)))) or 1)
    assert measured.metrics["peak_object_store_bytes"] >= 3e7


@NEEDS_BLOCK_TIMES
def test_the_most_tasks_at_once_are_recorded(ray_cpu_cluster):
    def most(tasks, blocks):
        pool = {"compute": ray.data.TaskPoolStrategy(size=tasks), "num_cpus": 0.3}
        rows = ray.data.from_items(list(range(blocks)), override_num_blocks=blocks)
        naps = rows.map_batches(lambda batch: time.sleep(0.3) or batch, batch_size=None, **pool)
        return round_of(time_batches(naps.iter_batches, 0, None)).stages.at_once

    assert (most(1, 4), most(2, 40)) == ({"MapBatches(<lambda>)": 1}, {"MapBatches(<lambda>)": 2})


def test_the_queue_after_an_operator_is_read(ray_cpu_cluster):
    pool = {"compute": ray.data.TaskPoolStrategy(size=1), "num_cpus": 0.5, "batch_size": None}
    dataset = ray.data.range(400, override_num_blocks=400)
    dataset = dataset.map_batches(lambda batch: time.sleep(0.3) or batch, **pool)
    with timing_datasets() as timings:
        for _ in dataset.iter_batches(batch_size=None):
            read, naps = timings.backlogs().values()
            if read.waiting > 1:
                break
        timings.end_datasets()
    assert 1 < read.waiting < read.made
    assert (naps.made > 0, naps.finished) == (True, False)


def test_a_task_that_later_ones_overtake_is_seen(ray_cpu_cluster):
    def second_hangs(batch):
        time.sleep(600 * (batch["id"][0] == 1))
        return batch

    dataset = ray.data.range(400, override_num_blocks=400).map_batches(
        second_hangs, batch_size=None
    )
    with timing_datasets() as timings:
        for _ in dataset.iter_batches(batch_size=None, prefetch_batches=0):
            (tasks,) = timings.backlogs().values()
            if tasks.made > 5:
                break
        timings.end_datasets()
    assert (tasks.overtaking[0], tasks.awaits_limits, tasks.working_s > 0) == (2, False, True)
    assert 5 <= tasks.overtaking[-1] < tasks.submitted


def test_a_stream_tells_what_its_operators_may_run_and_which_one_runs_ahead(ray_cpu_cluster):
    class Model:
        def __call__(self, batch):
            time.sleep(0.4)
            return batch

    pool = ray.data.ActorPoolStrategy(size=1)
    dataset = ray.data.range(8000, override_num_blocks=1000).map_batches(
        Model, batch_size=None, compute=pool, num_cpus=0.5
    )
    with timing_datasets() as timings:
        batches = iter(dataset.iter_torch_batches(batch_size=8, prefetch_batches=2))
        rows = sum(len(next(batches)["id"]) for _ in range(6))
        found = round_of(TimedPass(rows, 1.0, stage_totals=timings.mark()())).stages
        timings.end_datasets()
    read, model = found.operators
    assert (model.most_tasks, model.num_cpus, model.fixed_pool) == (1, 0.5, True)
    assert read.free_cpus == ray_cpu_cluster.resources["CPU"] - 0.5
    assert read.used_blocks < read.blocks
    assert model.cpu_s < found.preprocess["MapBatches(Model)"]
    assert (found.collate_threads, found.consumer_cpu.keys()) == (2, {"step", "collate"})


@NEEDS_BLOCK_TIMES
def test_a_count_is_no_consumer_and_leaves_the_other_stages_their_cost(ray_cpu_cluster):
    rows = ray.data.range(8, override_num_blocks=2)
    naps = rows.map_batches(lambda batch: time.sleep(0.2) or batch, batch_size=8)
    alone = round_of(time_call(naps.count)).stages
    assert (alone.rows_drawn, alone.consumer.keys() - {"outside the loop"}) == (None, set())
    round_ = round_of(time_call(lambda: len(naps.take(1)) + naps.materialize().count()))
    wall = pipeline_of([round_], on_one_machine=True).wall
    assert sum(wall[name] for name in wall if "<lambda>" in name) * round_.rows >= 0.39


@NEEDS_BLOCK_TIMES
def test_a_job_tells_its_phases_and_what_its_operators_got(ray_cpu_cluster):
    rows = ray.data.range(8, override_num_blocks=4).materialize()
    naps = rows.map_batches(
        lambda batch: time.sleep(0.2) or batch,
        batch_size=8,
        compute=ray.data.TaskPoolStrategy(size=2),
    )
    round_ = round_of(time_call(lambda: naps.sort("id").materialize().count()))
    phases = round_.stages.phases
    assert (len(phases) > 1, all(phase.is_critical for phase in phases)) == (True, True)
    assert 0.2 <= phases[-1].seconds < sum(phase.seconds for phase in phases) < round_.seconds
    nap = round_.stages.operators[0]
    assert (nap.size, nap.blocks_in, nap.rows_in, nap.tasks) == (2, 4, 8, 1)
