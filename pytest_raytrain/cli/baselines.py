"""`raytrain baselines`."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from pytest_raytrain.cli.project import baselines_folder
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.comparison import detectable_drop
from pytest_raytrain.model.figures import counted_rounds, rate
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.results import baseline_file
from pytest_raytrain.text import number, plain_text, plural, short_commit

_COLUMNS = "  {:>9}  {:<7}  {:>18}  {:>7}  {}"
_COLLECTED = (0, 5)  # pytest's statuses for success, and for no tests.


def run(options: argparse.Namespace) -> int:
    folder = baselines_folder(options.baselines)
    if not folder.is_dir():
        raise RaytrainError(f"There is no folder {folder}. Name it with --baselines.")
    return _prune(folder, options.after_dashes) if options.prune else _list(folder)


def _list(folder: Path) -> int:
    lines, damaged = defaultdict(list), []
    for path in sorted(folder.glob("*/*/*.json")):
        try:
            baseline = baseline_file.read(path)
        except RaytrainError as error:
            damaged.append(str(error))
            continue
        assert baseline
        key = baseline.key
        lines[key.place].append((key.test, _figures(baseline.measurement)))
    for place, tests in lines.items():
        print(
            plain_text(place),
            _COLUMNS.format("age", "commit", "rate", "detects", "test"),
            sep="\n",
        )
        for test, figures in sorted(tests):
            print(_COLUMNS.format(*figures, plain_text(test)))
    print(f"{plural(sum(map(len, lines.values())), 'baseline')} in {folder}.", end=" ")
    print(f"What each detects is for a tolerance of {Rules.tolerance:.0%}.", *damaged, sep="\n")
    return int(bool(damaged))


def _figures(measurement: Measurement) -> list[str]:
    last, age = measurement.runs[-1], "unknown"
    if last.time:
        age = plural((datetime.now(UTC) - datetime.fromisoformat(last.time)).days, "day")
    drop, _ = detectable_drop(measurement, Rules())
    speed = plain_text(f"{number(rate(counted_rounds(measurement)))} {measurement.unit}/s")
    return [age, plain_text(short_commit(last.commit or "unknown")), speed, f"{drop:.0%}"]


def _prune(folder: Path, arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "stale.json")
        command = [sys.executable, "-m", "pytest", *arguments, "--collect-only", "-q"]
        command += [f"--raytrain-baselines={folder}", f"--raytrain-list-stale={listing}"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode not in _COLLECTED or not listing.exists():
            raise RaytrainError(
                f"pytest could not collect the tests, so nothing was removed.\n"
                f"{(done.stdout + done.stderr)[-3000:]}"
            )
        stale = json.loads(listing.read_text())
    for name in stale:
        Path(name).unlink()
        print(f"Removed {name}")
    print(f"Removed {plural(len(stale), 'baseline')} whose test is certainly gone.")
    return 0
