"""Measurements, image folders and a test file for the tests."""

import io
import json
from importlib import metadata
from pathlib import Path

import numpy as np
from packaging.version import Version
from PIL import Image

from pytest_raytrain.judging.judged import judged
from pytest_raytrain.measure.loop import WorkLocation
from pytest_raytrain.model.measurement import Measurement, Reading, Round, Run, Stages
from pytest_raytrain.model.result import Result
from pytest_raytrain.model.rules import Rules

ONE = "def test_job(throughput, job):\n    throughput(job)\n"
FORMAT1 = Path(__file__).with_name("format1")
# By version, so that a test fails, and is not skipped, if a later Ray or our code loses a feature.
IS_OLD_RAY = Version(metadata.version("ray")) < Version("2.61")


class Nowhere(WorkLocation):
    def instruments(self):
        return []


def format1_result(name):
    """As a user's program has come to expect it."""
    results = json.loads((FORMAT1 / "results.json").read_text())["results"]
    return next(one for one in results if one["test"].endswith(name))


def rounds_of(result):
    """All of them, while a result's totals leave out those that our other tests have disturbed."""
    return [one for run in result["measurement"]["runs"] for one in run["rounds"]]


def reading(speed=1.0, own=2.0, others=0.0, steal=0.0, pillow="1", python_speed=None):
    """`speed` is how much longer the probes took."""
    probes = {f"jpeg pillow-{pillow}": 0.001 * speed, "python 3": 0.001 * (python_speed or speed)}
    return Reading(probes=probes, cpus=2.0, own=own, busiest=own / 2, others=others, steal=steal)


def run(seconds, rounds=10, rows=100, machine=None, **samples):
    times = seconds if isinstance(seconds, list) else [seconds] * rounds
    samples = {name: [value] for name, value in samples.items()}
    return Run(
        rounds=[Round(rows=rows, seconds=t, machine=machine, samples=samples) for t in times]
    )


def staged(seconds, costs):
    """Five rounds of 100 rows. A stage's name gives its kind."""
    read = {name: cost for name, cost in costs.items() if name.startswith("Read")}
    consumer = {name: cost for name, cost in costs.items() if name in ("collate", "step")}
    rest = {name: cost for name, cost in costs.items() if name not in read | consumer}
    stages = Stages(read=read, preprocess=rest, consumer=consumer, starved=seconds)
    return Run(rounds=[Round(rows=100, seconds=seconds, stages=stages)] * 5)


def measurement(*runs, **fields):
    return Measurement(runs=list(runs), **fields)


def result_of(before, now, rules=None, **more):
    return judged(Result(test="t", nodeid="t"), before, now, rules or Rules(), **more)


def picture(seed, size=(300, 260), mode="RGB", format="JPEG"):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).convert(mode).save(
        encoded, format
    )
    return encoded.getvalue()


AWKWARD = {
    "cat/upper.JPG": picture(1),
    "cat/really a png.JPEG": picture(2, mode="RGBA", format="PNG"),
    "cat/gray #1.jpg": picture(3, mode="L"),
    "crème brûlée/100%25 + more.jpeg": picture(4, mode="CMYK"),
    "crème brûlée/tiny.jpg": picture(5, size=(20, 9)),
    "dog #2+%/é.png": picture(6, mode="P", format="PNG"),
    "dog #2+%/images/nested.jpg": picture(7),
}
STRAY = {
    "cat/.hidden.jpg": b"not an image",
    "cat/._upper.JPG": b"a resource fork",
    "cat/notes.txt": b"text",
    ".git/objects/a.jpg": b"",
    "README.md": b"text",
}


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
