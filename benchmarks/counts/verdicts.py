"""The verdicts that counts alone give to mistakes, refactorings and unchanged code."""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.counts.planted import PLANTED, Planted
from benchmarks.pytest_run import commit_all, results_of

SAVED_CPUS = 2
# Each of these runs has 25 tests, of which nine use the cluster.
UNCHANGED_CPUS = (4, 2, 4, 2)
FAILED, PASSED, NOT_COMPARED = "failed", "passed", "not compared"


class Project:
    """A repository with the tests, and the baselines of one pass of their unchanged code."""

    def __init__(self, folder: Path, log: Path) -> None:
        self._tests, self._baselines, self._log = folder / "project", folder / "baselines", log
        self._tests.mkdir()
        self._baselines.mkdir()
        for module in {planted.module for planted in PLANTED}:
            source = Path(__file__).with_name(f"{module}.py")
            shutil.copy(source, self._tests / f"test_{module}.py")
        (self._tests / "pytest.ini").write_text("[pytest]\n")
        (self._tests / ".gitignore").write_text("__pycache__/\n")
        commit_all(self._tests, "Unchanged")
        self.run("unchanged", SAVED_CPUS, "--raytrain-save")

    def run(self, variant: str, cpus: int, *options: str) -> list[Any]:
        began = time.monotonic()
        results = results_of(
            self._tests,
            str(self._baselines),
            "--raytrain-counts",
            *options,
            VARIANT=variant,
            CPUS=str(cpus),
            # By default eight actors read Parquet's footers, and starting them takes seconds.
            RAY_DATA_PARQUET_FOOTER_NUM_ACTORS="1",
        )
        seconds = round(time.monotonic() - began)
        fields = ("test", "outcome", "verdict", "failure", "counts")
        kept = [{field: result[field] for field in fields} for result in results]
        run = {"variant": variant, "cpus": cpus, "options": options, "seconds": seconds}
        with self._log.open("a") as log:
            print(json.dumps(run | {"results": kept}), file=log)
        return results

    def changed(self, variant: str) -> Iterator[tuple[Planted, Any]]:
        results = self.run(variant, SAVED_CPUS, "-k", "not resized")
        by_test = {_name(result).partition("[")[0]: result for result in results}
        return ((planted, by_test[planted.test]) for planted in PLANTED)


def mistakes(project: Project) -> bool:
    _heading("Mistake", "Verdict", "Right place", "What grew most")
    caught = placed = 0
    for planted, result in project.changed("mistaken"):
        is_caught = result["verdict"] == "regressed" and result["outcome"] == "failed"
        place = planted.place_named_in(result["failure"]) if is_caught else None
        caught += is_caught
        placed += place is not None
        _row(planted.mistake, _verdict(result), place or "none", _grew_most(result))
    print(f"\nOf {len(PLANTED)} mistakes, {caught} failed, and {placed} with the right place.")
    return placed >= 10


def refactorings(project: Project) -> bool:
    _heading("Refactoring", "Verdict", "What grew most")
    outcomes: Counter[str] = Counter()
    for planted, result in project.changed("refactored"):
        outcomes[_outcome(result)] += 1
        _row(planted.refactoring, _verdict(result), _grew_most(result))
    return _all_passed(outcomes, "refactorings")


def unchanged(project: Project) -> bool:
    _heading("CPUs", "Passed", "Counts compared", "Of those, equal", "Other tests")
    outcomes: Counter[str] = Counter()
    with _busy_neighbour():
        for cpus in UNCHANGED_CPUS:
            results = project.run("unchanged", cpus)
            outcomes.update(map(_outcome, results))
            counts = [count for result in results for count in _compared(result).values()]
            equal = sum(count["value"] == count["baseline"] for count in counts)
            others = [
                f"{_name(result)}: {_verdict(result)}, {_grew_most(result)}"
                for result in results
                if _outcome(result) != PASSED
            ]
            _row(cpus, len(results) - len(others), len(counts), equal, "; ".join(others))
    return (
        _all_passed(outcomes, "unchanged tests beside a busy process") and outcomes.total() >= 100
    )


@contextmanager
def _busy_neighbour() -> Iterator[None]:
    # It ends by itself if the benchmark is killed.
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def _name(result: Any) -> str:
    return str(result["test"]).rpartition("::")[2]


def _compared(result: Any) -> dict[str, Any]:
    counts = result["counts"] or {}
    return {name: count for name, count in counts.items() if count["baseline"] is not None}


def _outcome(result: Any) -> str:
    if result["outcome"] == "failed":
        return FAILED
    return PASSED if result["verdict"] != "new" and _compared(result) else NOT_COMPARED


def _verdict(result: Any) -> str:
    return f"{_outcome(result)} ({result['verdict']})"


def _grew_most(result: Any) -> str:
    """A count that failed its test comes before any that did not."""
    growths = [
        (count["verdict"] == "regressed", count["value"] / count["baseline"], name, count["place"])
        for name, count in _compared(result).items()
        if count["baseline"] and count["value"] > count["baseline"]
    ]
    if not growths:
        return "nothing"
    _, ratio, name, place = max(growths)
    return f"{name} {ratio:.2f}×" + (f" at {place}" if place else "")


def _all_passed(outcomes: Counter[str], what: str) -> bool:
    print(
        f"\nOf {outcomes.total()} {what}, {outcomes[PASSED]} passed, {outcomes[FAILED]} failed, "
        f"and {outcomes[NOT_COMPARED]} were not compared."
    )
    return outcomes[PASSED] == outcomes.total()


def _heading(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
