"""How often the gate is wrong about fits.

Usage: python -m benchmarks.fit_accuracy record|report
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import pytest

from pytest_raytrain import ImageCorpus, MakeTrainer, S3Store, Throughput
from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.stopping import enough
from pytest_raytrain.model.measurement import FIT, Measurement, Run
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.workloads import ImageTrainingCase, TabularCase

# The first is bound by the processes that `read_parquet` starts, and is the noisiest that we know.
IMAGE_CASES = [
    ImageTrainingCase(step="a100-resnet50", rows=256),
    ImageTrainingCase(loader="torch", source="jpeg", val_rows=32, checkpoints="default"),
]


@pytest.mark.parametrize("case", IMAGE_CASES, ids=str)
def test_images(
    throughput: Throughput,
    make_trainer: MakeTrainer,
    image_corpus: ImageCorpus,
    case: ImageTrainingCase,
) -> None:
    throughput.fit(case.prepare(image_corpus, make_trainer))


def test_tables(throughput: Throughput, make_trainer: MakeTrainer, s3_store: S3Store) -> None:
    throughput.fit(TabularCase(windows=2, batch_size=5000).prepare(s3_store, make_trainer))


def record(folder: Path, runs: int) -> None:
    """One fit of each case a run. Goes on from the runs that the folder already holds."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(list(folder.glob("*.json"))), runs):
        with tempfile.TemporaryDirectory() as empty:
            draft = Path(empty) / "result.json"
            options = ["--mock-gpu", f"--raytrain-baselines={empty}", f"--raytrain-json={draft}"]
            subprocess.run([sys.executable, "-m", "pytest", "-q", __file__, *options], check=True)
            (folder / f"{number:02}.json").write_bytes(draft.read_bytes())


def slowed(run: Run, drop: float) -> Run:
    rounds = [one.model_copy(update={"seconds": one.seconds / (1 - drop)}) for one in run.rounds]
    return run.model_copy(update={"rounds": rounds})


def judge(saved: list[Run], later: list[Run]) -> tuple[str, int]:
    """The verdict, and the fits that it took."""
    before, rules = Measurement(runs=saved), Rules()
    for count in range(1, len(later) + 1):
        now = Measurement(kind=FIT, runs=later[:count])
        if enough(before, now, rules):
            break
    return compare(before, now, rules).verdict, count


def report(folder: Path) -> None:
    """Each choice of runs is a baseline, and each other run starts a comparison with it."""
    cases: dict[str, list[Run]] = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        for result in json.loads(path.read_text())["results"]:
            cases[result["test"]] += Measurement.model_validate(result["measurement"]).runs
    if min(map(len, cases.values()), default=0) < 6:
        sys.exit(f"A replay needs 6 runs in {folder}.")
    print("| Saves | Drop | Comparisons | Regressed | Inconclusive | Ok | Improved | Fits |")
    for saves, drop in itertools.product((1, 3), (0, 0.2, 0.3)):
        found = []
        for runs in cases.values():
            for saved in itertools.combinations(runs, saves):
                rest = [slowed(run, drop) for run in runs if run not in saved]
                found += [judge([*saved], rest[n:] + rest[:n]) for n in range(len(rest))]
        verdicts = Counter(verdict for verdict, _ in found)
        counts = [verdicts[name] for name in ("regressed", "inconclusive", "ok", "improved")]
        cells = [saves, f"{drop:.0%}", len(found), *counts, f"{fmean(n for _, n in found):.1f}"]
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=["record", "report"])
    parser.add_argument("--folder", type=Path, default=Path("recordings/fits"))
    parser.add_argument("--runs", type=int, default=6)
    arguments = parser.parse_args()
    if arguments.step == "record":
        record(arguments.folder, arguments.runs)
    else:
        report(arguments.folder)
