"""Each private name and attribute of Ray is renamed in turn: a warning, and no wrong figure."""

import contextlib
import os
import time
from functools import partial

import pytest
import ray
import ray.data
import ray.train
from builders import IS_OLD_RAY
from pyarrow import fs
from ray.data._internal.datasource.csv_datasink import CSVDatasink
from ray.data.expressions import col
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from renaming import FEATURES, MODULES, faults_of, hearing_warnings, name_renamed
from waiting import wait_for

from pytest_raytrain import RaytrainError
from pytest_raytrain.measure.batches import time_batches
from pytest_raytrain.measure.counting.work import counted_pass
from pytest_raytrain.measure.jobs import time_job
from pytest_raytrain.measure.streams import steady_job
from pytest_raytrain.ray_compat import autoscaler, core, data, deaths, train, training_loops
from pytest_raytrain.ray_compat.datasets.activity import Activities
from pytest_raytrain.ray_compat.datasets.lines import noting_lines
from pytest_raytrain.ray_compat.datasets.observer import listening
from pytest_raytrain.ray_compat.datasets.sightings import sighting_datasets
from pytest_raytrain.ray_compat.datasets.timings import timing_datasets
from pytest_raytrain.ray_compat.datasets.writes import before_writes, destination_of

pytestmark = pytest.mark.skipif(IS_OLD_RAY, reason="what this Ray lacks gives no warning")
ALIASES = [(label, alias) for label, feature in FEATURES.items() for alias in feature.names]


@pytest.mark.parametrize(("label", "alias"), ALIASES)
def test_the_installed_ray_has_each_name_and_its_loss_is_told(label, alias):
    with hearing_warnings() as warnings:
        assert FEATURES[label].available
    with hearing_warnings() as warnings, name_renamed(FEATURES[label], alias):
        assert not FEATURES[label].available
    assert [FEATURES[label].what in text for text in warnings] == [True]


def odd_rows():
    return ray.data.range(10, override_num_blocks=1).filter(lambda row: row["id"] % 2)


class Same:
    def __call__(self, batch):
        return batch


def test_ray_data(ray_cluster, tmp_path):
    def write():
        places = []
        with (
            sighting_datasets() as seen,
            before_writes(lambda _, sink: places.append(destination_of(sink))),
        ):
            timed = time_job(lambda: odd_rows().write_csv(tmp_path))
        (execution,) = (sighting.execution for sighting in seen.at_the_end)
        return {
            "rows": timed.rows,
            "in": execution.rows_in,
            "out": execution.rows_out,
            "tasks": sum(operator.tasks or 0 for operator in execution.operators) or None,
            "blocks": sum(totals.blocks for totals in timed.stage_totals.operators.values())
            or None,
            # A sink that cannot be placed goes by its name, which nothing allows unasked.
            "place": None if places in ([], ["csv://"]) else places[0],
        }

    odd_rows().write_parquet(tmp_path / "table")
    table = ray.data.read_parquet(tmp_path / "table").filter(expr=col("id") != 3)

    def read_files():
        return {"rows": time_job(table.count, "input").rows}

    def place_in_a_store():
        store = fs.S3FileSystem(endpoint_override="http://127.0.0.1:9", region="x", anonymous=True)
        place = destination_of(CSVDatasink("bucket/folder", filesystem=store))
        return {"place": None if place == "csv://" else place}

    def count():
        rows = ray.data.from_items([1, 2, 3], override_num_blocks=1).filter(lambda _: True)
        return {"rows": time_job(rows.count, "input").rows}

    def draw():
        timed = time_batches(lambda: odd_rows().iter_torch_batches(batch_size=2), 0, None)
        batches = time_job(lambda: list(odd_rows().iter_batches(batch_size=2)))
        return {
            "rows": timed.rows,
            "drawn": timed.stage_totals.rows_drawn or None,
            "n": batches.rows,
        }

    def stream(compute=None):
        rows = ray.data.range(400, override_num_blocks=40)
        rows = rows.map_batches(
            Same if compute else lambda batch: batch, compute=compute, num_cpus=0.5
        )
        with (
            timing_datasets() as timings,
            sighting_datasets() as seen,
            listening(activities := Activities()),
        ):
            batches = iter(rows.iter_batches(batch_size=5))
            first = next(batches)
            activities.of_each_dataset()
            timings.backlogs(), timings.mark()(), seen.here(), timings.end_datasets()
            batches.close()
        return {"rows": len(first["id"])}

    def pool():
        return stream(ray.data.ActorPoolStrategy(size=1))

    def running_task():
        """Some names are read only of a task that is running, so this looks again and again."""
        rows = ray.data.range(400, override_num_blocks=40)
        rows = rows.map_batches(lambda batch: time.sleep(0.3) or batch, num_cpus=0.5)
        with timing_datasets() as timings:
            batches = iter(rows.iter_batches(batch_size=5))
            next(batches)
            for _ in range(20):
                timings.backlogs(), time.sleep(0.02)
            timings.end_datasets(), batches.close()
        return {}

    (shard,) = odd_rows().streaming_split(1)

    def split():
        return {"rows": time_batches(shard.iter_batches, 0, None).rows}

    def steady():
        def slowly(batch):
            time.sleep(0.05)
            return batch

        rows = ray.data.range(300, override_num_blocks=30).map_batches(slowly)
        with contextlib.closing(steady_job._written(lambda: rows, None)) as written:
            return {"part of a block": next(written) % 10}

    def sorts():
        with contextlib.closing(
            steady_job._written(lambda: odd_rows().sort("id"), None)
        ) as written:
            try:
                return {"refused": not next(written)}
            except RaytrainError:
                return {"refused": True}

    def counted():
        with noting_lines():
            rows = ray.data.from_items([{"id": 1}], override_num_blocks=1).filter(
                expr=col("id") != 0
            )
            rows = ray.data.range(4, override_num_blocks=1).union(rows).map(lambda row: row)
            rows = rows.map_batches(lambda batch: batch, batch_size=2)
            counts = counted_pass(partial(time_job, lambda: rows.limit(9))).counts
        places = counts["operator_rows"].places if "operator_rows" in counts else {}
        return {
            "bytes": counts["read_bytes"].value if "read_bytes" in counts else None,
            "line": places["Map(<lambda>)"].line if places else None,
        }

    modules = [module for module in MODULES if "datasets" in module.__name__]
    works = [place_in_a_store, write, count, draw, stream, split, read_files, pool, steady, sorts]
    assert faults_of(modules, [*works, counted, running_task]) == []


def test_ray_core(ray_cluster):
    whole_node = {"num_cpus": 0, "resources": {"node:127.0.0.1": 1}}
    holder = ray.remote(**whole_node)(Same).remote()
    ray.get(holder.__ray_ready__.remote())
    ray.remote(**whole_node)(lambda: 0).remote()
    ray.util.placement_group([{"node:127.0.0.1": 1}])
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote())
    assert wait_for(lambda: len(core.pending_requests()) == 2)
    assert wait_for(lambda: deaths.deaths_so_far(is_alone=True)["worker_crashes"])

    def look():
        return {
            "actors": bool(core.live_actors()) or None,
            "pending": bool(core.pending_requests()) or None,
            "alone": core.is_only_job() or None,
            "spilled": (core.store_totals() or (None, None))[1],
            "nodes": core.possible_nodes(),
            "starting": autoscaler.is_starting_nodes(),
        }

    def kill():
        actor = ray.remote(num_cpus=0)(Same).remote()
        ray.get(actor.__ray_ready__.remote())
        known = core.Actor(actor._actor_id.binary(), "", "", "", detached=False, module="")
        return {"killed": core.kill_actor(known) or None}

    def count_deaths():
        return {"crashes": (deaths.deaths_so_far(is_alone=True) or {}).get("worker_crashes")}

    def drain():
        with contextlib.suppress(RaytrainError):  # There is no such node.
            core.drain_node("0" * 56, 1)
        return {}

    def set_up():
        data.switch_off_reservation(ray.data.DataContext.get_current().copy())
        data.set_data_context(ray.data.DataContext.get_current())
        core.reload_credentials(), core.job_with_path([]), core.launched_by("launcher.py")
        core.would_start_a_cluster("local")
        with core.loopback_only(), core.CONNECTING.around("init", int):
            core.DASHBOARD.check()
        batches = iter(ray.data.range(400, override_num_blocks=40).iter_batches(batch_size=1))
        next(batches), data.stop_pipelines()
        return {}

    # Only a cluster with an autoscaler has these to read.
    unread = ["pending_instances", "pending_instance_requests", "max_count", "node_group_configs"]
    modules, works = [core, data, deaths, autoscaler], [look, kill, count_deaths, drain, set_up]
    assert faults_of(modules, works, [*unread, "resources"]) == []


def test_in_a_train_worker(run_on_workers):
    def rename_each():
        def train_on(name):
            names = []
            with training_loops.following_datasets(names.append, lambda _, plain: plain()):
                shard = ray.train.get_dataset_shard(name)
                rows = sum(len(batch["id"]) for batch in shard.iter_batches())
                shard.materialize()
            statistics = (train.shard_statistics() or {}).get(name, {})
            return {"rows": rows, "rate": statistics.get("producer_rows_per_s", 1) > 0}

        def whole():
            return train_on("whole")

        def split():
            return train_on("split")

        def hook():
            train.wait_for_uploads(), train.before_each_shutdown(int), train.CHECKPOINTS.check()
            with train.leaving_sigint_alone(), train.FITS.around("fit", int):
                return {}

        only_in_ray_2_55 = ["_dataset_iterators", "_plan"]
        return faults_of([train, training_loops], [whole, split, hook], only_in_ray_2_55)

    config = ray.train.DataConfig(datasets_to_split=["split"])
    datasets = {"whole": odd_rows(), "split": odd_rows()}
    options = {"trainer_cls": DataParallelTrainer, "datasets": datasets, "dataset_config": config}
    assert run_on_workers(rename_each, **options)[0] == []
