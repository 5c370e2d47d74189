"""Measurements, image folders and a test file for the tests."""

import io
import json
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
from packaging.version import Version
from PIL import Image

from pytest_raytrain.gate import stopping
from pytest_raytrain.judging.explaining import explain_result
from pytest_raytrain.judging.judged import judge_result
from pytest_raytrain.judging.saving import save_result
from pytest_raytrain.measure.loop import WorkLocation
from pytest_raytrain.measure.measured_test import MeasuredTest, Plan
from pytest_raytrain.model.measurement import Machine, Measurement, Reading, Round, Run, Stages
from pytest_raytrain.model.result import Result, in_parts
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.results.baselines import Baselines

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


class FlatResult(Result):
    """A result whose fields a test reads and sets by the names that they have in a result file."""

    def __getattr__(self, name):
        for part, fields in in_parts({name: None}).items():
            if fields:
                return getattr(getattr(self, part), name)
        return super().__getattr__(name)

    def having(self, **flat):
        return self.but(
            **{
                name: getattr(self, name).but(**value) if name in in_parts({}) else value
                for name, value in in_parts(flat).items()
            }
        )


def flat(result):
    return FlatResult(**dict(result))


def new_result(test="t", nodeid=None, **fields):
    return FlatResult(test=test, nodeid=nodeid or test).having(**fields)


def judged_of(before, now, rules=None, blank=None, elsewhere=None, **more):
    result = flat(blank or new_result()).having(measurement=now)
    return replace(judge_result(result, before, rules or Rules(), elsewhere), **more)


def result_of(before, now, rules=None, **more):
    return explain_result(judged_of(before, now, rules, **more))


class WithoutPytest:
    """Takes a test from its baseline in a folder to its result, with no inputs and no replay."""

    def __init__(self, folder, harness, rules, **provenance):
        self._baselines, self._rules = Baselines(folder), rules
        self._blank = new_result(machine=Machine(name="box"))
        self._before = self._baselines.load(self._blank.key)
        plan = Plan(
            harness=replace(harness, min_rounds=rules.min_rounds),
            enough=lambda now: stopping.enough(self._before, now, rules),
            provenance=provenance,
        )
        self.measuring = MeasuredTest(lambda *_: plan)

    def result(self):
        now = self.measuring.observed().measurement
        result = result_of(self._before, now, self._rules, blank=self._blank)
        return save_result(result, self._baselines, self._before)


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
