"""`raytrain baselines` lists the baselines, or removes those that no test uses."""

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
_COLLECTED = (0, 5)  # These are pytest's statuses for success and for no tests.


def run(options: argparse.Namespace) -> int:
    folder = baselines_folder(options.baselines)
    if not folder.is_dir():
        raise RaytrainError(f"There is no folder {folder}. Name it with --baselines.")
    if options.prune:
        return _prune(folder, options.after_dashes, has_consent=options.yes)
    return _list(folder)


def _list(folder: Path) -> int:
    by_place, damaged = defaultdict(list), []
    for path in sorted(folder.glob("*/*/*.json")):
        try:
            baseline = baseline_file.read(path)
        except RaytrainError as error:
            damaged.append(str(error))
            continue
        assert baseline
        by_place[baseline.key.place].append((baseline.key.test, _figures(baseline.measurement)))
    for place, tests in by_place.items():
        print(plain_text(place))
        print(_COLUMNS.format("age", "commit", "rate", "detects", "test"))
        for test, figures in sorted(tests):
            print(_COLUMNS.format(*figures, plain_text(test)))
    print(f"{plural(sum(map(len, by_place.values())), 'baseline')} in {folder}.", end=" ")
    print(f"What each detects is for a tolerance of {Rules.tolerance:.0%}.", *damaged, sep="\n")
    return int(bool(damaged))


def _figures(measurement: Measurement) -> list[str]:
    last, age = measurement.runs[-1], "unknown"
    if last.time:
        age = plural((datetime.now(UTC) - datetime.fromisoformat(last.time)).days, "day")
    commit = plain_text(short_commit(last.commit or "unknown"))
    if measurement.untimed:
        return [age, commit, "counts only", ""]
    drop, _ = detectable_drop(measurement, Rules())
    speed = plain_text(f"{number(rate(counted_rounds(measurement)))} {measurement.unit}/s")
    return [age, commit, speed, f"{drop:.0%}"]


def _prune(folder: Path, pytest_arguments: list[str], *, has_consent: bool) -> int:
    stale = _find_stale(folder, pytest_arguments)
    if not stale:
        print("Found no baseline to remove. A selection, such as -k or -m, never finds one.")
        return 0
    baselines = plural(len(stale), "baseline")
    print(f"pytest collected no test for {baselines}:", *map(plain_text, stale), sep="\n  ")
    print("A test may still exist on another machine, under an option or in another project.")
    if not (has_consent or _user_agrees()):
        print("Nothing was removed. To remove all that are listed, run this again with --yes.")
        return 1
    for name in stale:
        Path(name).unlink()
    print(f"Removed {baselines}.")
    return 0


def _user_agrees() -> bool:
    """Asks only on a terminal, where the user has seen the list."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print("Remove all that are listed? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _find_stale(folder: Path, pytest_arguments: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "stale.json")
        command = [sys.executable, "-m", "pytest", *pytest_arguments, "--collect-only", "-q"]
        command += [f"--raytrain-baselines={folder}", f"--raytrain-list-stale={listing}"]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if process.returncode not in _COLLECTED or not listing.exists():
            raise RaytrainError(
                f"pytest could not collect the tests, so nothing was removed.\n"
                f"{(process.stdout + process.stderr)[-3000:]}"
            )
        return list(json.loads(listing.read_text()))
