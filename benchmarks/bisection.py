"""python -m benchmarks.bisection [TRIES]: `raytrain bisect` on 32 commits of a Ray Data pipeline.

In each try, a commit chosen by lot decodes 7 of every 34 images twice, which costs about 15%.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.pytest_run import commit_all
from pytest_raytrain.storage.generated import generate_image

COMMITS = 32
PIPELINE = """
import io, pathlib
import numpy as np
import ray.data
from PIL import Image

TWICE = {twice}
NOTE = {note}

def decode(batch, data):
    for _ in batch["id"][::34]:
        for _ in range(34 + TWICE):
            image = Image.open(io.BytesIO(data)).resize((224, 224))
        yield {{"pixels": np.zeros((34, 1024), np.uint8) + np.asarray(image)[0, 0, 0]}}

def test_pipeline(throughput, ray_cluster):
    data = pathlib.Path(__file__).with_name("image.jpg").read_bytes()
    # One long task a core, so that the decoding is nearly all of the time.
    cores = int(ray_cluster.resources["CPU"])
    rows = ray.data.range(34 * 10_000 * cores, override_num_blocks=cores)
    rows = rows.map_batches(decode, batch_size=None, fn_args=[data])
    rows.context.target_max_block_size = 32 * 1024
    rows.context.op_resource_reservation_enabled = False
    throughput.stream(lambda: rows.iter_batches(batch_size=34))
"""


def finds(tree: Path, culprit: int) -> bool:
    (tree / "image.jpg").write_bytes(generate_image("train", 0))
    for number in range(COMMITS + 1):
        code = PIPELINE.format(twice=7 if number >= culprit else 0, note=number)
        (tree / "test_pipeline.py").write_text(code)
        commit_all(tree, f"Change {number}.")
    command = [str(Path(sys.executable).with_name("raytrain")), "bisect", f"HEAD~{COMMITS}"]
    said = subprocess.run(command, cwd=tree, stdout=subprocess.PIPE, text=True).stdout
    print(said, flush=True)
    return "This commit changed it" in said and said.strip().endswith(f"Change {culprit}.")


tries, found = int(sys.argv[1]) if sys.argv[1:] else 5, 0
for culprit in random.Random(0).sample(range(1, COMMITS + 1), tries):
    with tempfile.TemporaryDirectory() as folder:
        start, right = time.monotonic(), finds(Path(folder), culprit)
    found += right
    minutes = (time.monotonic() - start) / 60
    print(f"Commit {culprit}: {'found' if right else 'missed'} in {minutes:.1f} min\n", flush=True)
print(f"The commit was found in {found} of {tries} tries.")
sys.exit(found < tries)
