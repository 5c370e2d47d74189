"""Whole Ray Data jobs, with their rows as Ray Data counted them."""

import numpy as np
import pytest
import ray.data
from builders import IS_OLD_RAY
from ray.data.expressions import col

from pytest_raytrain import RaytrainError
from pytest_raytrain.measure.jobs import time_job
from pytest_raytrain.measure.round_stages import stages_of

INFERENCE = """
import os, time, pytest, ray.data

class Model:
    def __call__(self, batch):
        return batch

def scale(batch, seconds, kept):
    time.sleep(seconds)
    return {"id": batch["id"][:kept]}

@pytest.mark.throughput(max_rounds=2)
def test_it(throughput, ray_cluster, tmp_path):
    settings = [float(os.environ.get("SLEEP", 0.1)), int(os.environ.get("KEPT", 100))]
    rows = ray.data.range(100, override_num_blocks=1).map_batches(scale, fn_args=settings)
    predictions = rows.map_batches(Model, compute=ray.data.ActorPoolStrategy(size=1), num_cpus=0.5)
    throughput.job(lambda: predictions.write_parquet(tmp_path))
    throughput.check("kept", settings[1])
"""


def rows():
    return ray.data.range(10, override_num_blocks=2).filter(lambda row: row["id"] < 7)


def test_the_rows_are_those_written_or_else_those_returned(ray_cluster, tmp_path, subtests):
    def written_twice():
        rows().write_csv(tmp_path / "a")
        rows().limit(2).write_json(tmp_path / "b")
        return rows()

    jobs = {
        "written": (lambda: rows().write_parquet(tmp_path), 7),
        "written twice": (written_twice, 9),
        "counted first": (lambda: rows().count() and rows().take_all(), 7),
        "a list": (lambda: rows().take_all(), 7),
        "a frame": (lambda: rows().to_pandas(), 7),
    }
    for name, (job, count) in jobs.items():
        with subtests.test(name):
            assert time_job(job).rows == count
    with pytest.raises(RaytrainError, match="wrote nothing"):
        time_job(lambda: rows().write_parquet(tmp_path, mode=ray.data.SaveMode.IGNORE))


def test_count_gives_the_tokens_of_each_batch_or_the_rows_of_the_input(ray_cluster, tmp_path):
    def tokens(batch):
        return batch["id"].sum()

    def write():
        rows().write_csv(tmp_path)

    jobs = [(write, tokens), (rows, tokens), (lambda: rows().to_pandas(), tokens), (write, 10)]
    assert [time_job(*job).rows for job in jobs] == [21, 21, 21, 10]
    assert time_job(lambda: rows().limit(0), 10).rows == 0


def test_the_input_is_what_the_sources_gave_whatever_ray_fuses(ray_cluster, tmp_path, subtests):
    ray.data.range(10, override_num_blocks=2).write_csv(tmp_path / "texts")
    ray.data.range(10, override_num_blocks=1).write_parquet(tmp_path / "table")
    table = ray.data.read_parquet(tmp_path / "table")
    odd = ray.data.read_csv(tmp_path / "texts").filter(lambda row: row["id"] % 2)
    jobs = {
        "a count": (odd.count, 10),
        "a filter in the read": (
            table.filter(expr=col("id") % 5 == 1).count,
            2 if IS_OLD_RAY else 10,
        ),
        "nothing left": (rows().filter(lambda _: False).count, 10),
        "a shuffle": (odd.random_shuffle().take_all, 10),
        "in memory": (lambda: ray.data.from_items([1, 2, 3]).filter(lambda _: True).count(), 3),
        "materialised": (lambda: odd.materialize().filter(lambda _: True).count(), 10),
        "two sources": (odd.union(rows()).count, 20),
        "a loop": (lambda: [odd.count() for _ in range(3)], 30),
        "in a task": (lambda: ray.get(ray.remote(num_cpus=0)(lambda: odd.count()).remote()), 10),
    }
    for name, (job, count) in jobs.items():
        with subtests.test(name):
            assert time_job(job, "input").rows == count
    for job in (odd.count, lambda: [odd.count(), odd.count()]):
        with pytest.raises(RaytrainError, match=r'holds no rows.* count="input"'):
            time_job(job)


@pytest.mark.throughput(min_rounds=2, max_rounds=2)
@pytest.mark.skipif(IS_OLD_RAY, reason="this Ray copies a source for each run")
def test_a_result_lists_the_datasets_of_a_round(throughput, ray_cluster, tmp_path):
    def job():
        few = ray.data.range(100, override_num_blocks=2).filter(lambda row: row["id"] < 3)
        few.count()
        few.write_csv(tmp_path)

    assert throughput.job(job).rows == 6
    result, line = throughput._test.observed(), job.__code__.co_firstlineno
    (run,) = result.measurement.runs
    assert run.guessed.startswith("it reads 100 rows, and is rated by the 3 that it writes")
    counted, written = result.executions
    assert (counted.place, written.line) == (f"tests/clusters/test_jobs.py:{line + 2}", line + 3)
    assert [(found.rows_in, found.rows_out) for found in result.executions] == [(100, 3)] * 2
    assert written.repeated == ["ReadRange", "Filter(<lambda>)"]
    assert written.first_ran_at == counted.place
    (operator,) = written.operators
    assert (operator.rows, operator.tasks, 0 < operator.seconds < 60) == (3, 2, True)


def test_a_dataset_that_is_returned_runs_within_the_round(ray_cluster):
    done = time_job(rows)
    assert done.rows == 7
    assert any("Filter" in stage for _, stage in done.stage_totals.seconds)


@pytest.mark.parametrize("returned", [None, 1000])
def test_a_job_cannot_supply_its_own_count(ray_cluster, returned):
    with pytest.raises(RaytrainError, match=f"wrote nothing .* returned {returned}"):
        time_job(lambda: returned)


@pytest.mark.parametrize("call", ["job(list)", "script(__file__)"])
def test_jobs_and_scripts_need_a_cluster(project, call):
    project.write("test_it.py", f"def test_it(throughput): throughput.{call}")
    done = project.run()
    assert done.status == 1
    assert "Add ray_cluster" in done.text


def test_an_inference_job_fails_if_it_drops_rows_or_slows_down(project):
    project.write("test_it.py", INFERENCE)
    saved = project.run("--raytrain-save").result
    assert saved["rows"] == 100 * saved["rounds"]
    dropping = project.run(KEPT=10).result
    assert (dropping["outcome"], dropping["verdict"]) == ("failed", "changed")
    assert "rows a round: 100 → 10\n  kept: 100 → 10" in dropping["failure"]
    # By so much that the start of its actor, on a busy machine, cannot hide it.
    slowed = project.run(SLEEP=3 * saved["seconds"] / saved["rounds"] + 5).result
    assert (slowed["outcome"], slowed["verdict"]) == ("failed", "regressed")
    assert "MapBatches(scale)" in slowed["cause"]


def test_several_results_count_by_their_rows_and_a_promise_is_refused(ray_cpu_cluster, subtests):
    eight, two = (ray.data.from_numpy(np.ones((rows, 3))) for rows in (8, 2))
    jobs = {
        "datasets": lambda: [eight, two.map_batches(lambda batch: batch)],
        "by name": lambda: {"train": eight, "val": (two,)},
        "with a count": lambda: (eight.union(two), 10, "name"),
        "rows by name": lambda: {"train": eight.take_all(), "val": two.take_all()},
        "rows from batches": lambda: [
            {"x": x} for b in eight.union(two).iter_batches() for x in b["data"]
        ],
        "columns": lambda: (
            two.take(1) and [b["data"] for b in eight.union(two).iter_batches(batch_size=5)]
        ),
        "frames": lambda: [eight.to_pandas(), two.to_pandas()],
        "lists of rows": lambda: [eight.take_all(), two.take_all()],
        "rows of tensors": lambda: [*eight.take_all(), *two.iter_rows()],
        "batches": lambda: [*eight.iter_batches(batch_size=4), *two.iter_batches()],
    }
    for name, job in jobs.items():
        with subtests.test(name):
            assert time_job(job).rows == 10
    for job, lazy in [(eight.iter_batches, "an iterator"), (eight.to_arrow_refs, "a future")]:
        with subtests.test(lazy), pytest.raises(RaytrainError, match=f"returned {lazy}"):
            time_job(job)


def test_the_cpus_that_a_write_keeps_are_known_after_the_job_has_ended(ray_cluster, tmp_path):
    rows = ray.data.range(8, override_num_blocks=4).materialize()
    rows = rows.map_batches(lambda batch: batch, num_cpus=0.5)
    timed = time_job(lambda: rows.write_parquet(tmp_path))
    mapping, writing = stages_of([timed.stage_totals]).operators
    assert (mapping.stages, writing.kept_cpus) == (["MapBatches(<lambda>)"], 0)
    assert mapping.kept_cpus > 0
