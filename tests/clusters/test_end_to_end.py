"""The main job: images from S3 through Ray, saved, passed, slowed and failed."""

import re

TEST = """
import os, time, pytest, ray.data

def slow(batch, seconds):
    time.sleep(seconds)
    return batch

# Wide margins: this checks the wiring. benchmarks/gate_accuracy measures how fine the gate is.
@pytest.mark.throughput(tolerance=0.5, max_rounds=2)
def test_ingest(throughput, ray_cluster, image_corpus):
    seconds = float(os.environ["DELAY"])
    files, filesystem = image_corpus.jpeg_files(), image_corpus.store.filesystem
    images = ray.data.read_images(files, filesystem=filesystem, size=(8, 8), override_num_blocks=1)
    dataset = images.map_batches(slow, batch_size=8, fn_args=[seconds])
    throughput.ingest(lambda: dataset.iter_batches(batch_size=4))
"""


def test_save_pass_slow_down_fail(project):
    project.write("test_it.py", TEST)
    small = "--raytrain-set=images=8"
    assert project.run(small, "--raytrain-save", DELAY=1.5).status == 0
    (baseline,) = project.baselines().values()
    for private in (str(project.path), "127.0.0.1", "/tmp"):
        assert private.encode() not in baseline

    same = project.run(small, DELAY=1.5)
    assert same.status == 0
    assert same.result["change"] is not None
    same.result["setting"].pop("object_store", None)  # Where /dev/shm is small.
    assert same.result["setting"] == {"cluster": "cpu", "store": "moto", "data": "generated-8"}
    assert same.result["batches"] == 2 * same.result["rounds"]
    assert same.result["metrics"].keys() == {
        "peak_memory_bytes",
        "warm_up_s",
        "first_batch_s",
        "p99_batch_wait_s",
        "peak_object_store_bytes",
        "peak_referenced_bytes",
        "memory_growth_bytes_per_s",
        "spilled_bytes",
        "store_cpu_share",
        "memory_kills",
        "worker_crashes",
        "actor_restarts",
    }

    slow = project.run(small, DELAY=10)
    assert (slow.status, slow.result["verdict"]) == (1, "regressed")
    assert "Throughput fell" in slow.text
    assert slow.result["bound"] == "preprocessing"
    assert re.search(r"cause     \S*MapBatches\(slow\): [\d.]+ → [\d.]+ s a row", slow.text)
