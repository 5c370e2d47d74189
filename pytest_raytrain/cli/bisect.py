"""`raytrain bisect`. Each step is a run of pytest with --raytrain-against, in a clone."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pytest_raytrain.compare.bisection import Difference, Finding, bisect
from pytest_raytrain.compare.imports import python_path
from pytest_raytrain.compare.repository import Repository, files_in
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.git import git
from pytest_raytrain.process.service import folder_keeper, supervised
from pytest_raytrain.results import result_file
from pytest_raytrain.results.result import Result
from pytest_raytrain.text import percent, plain_text, plural, short_commit, span

_GRACE_S = 20


def run(options: argparse.Namespace) -> int:
    repository = Repository.around(Path.cwd())
    commits = repository.line(options.good, options.bad)
    with ExitStack() as stack:
        keeper = folder_keeper("the clone", os.environ)
        stack.callback(keeper.stop)
        clone = _Clone(repository, keeper.folder.resolve(), options.pytest)
        results = clone.compare(commits[0], commits[-1])
        compared = [one for one in results if _difference(one)]
        if not compared:
            raise RaytrainError(f"No test could be compared at {options.bad}.\n{clone.log()}")
        worst = min(compared, key=lambda one: (not _has_lost(one), one.change or 0.0))
        whole = _difference(worst)
        assert whole
        print(plain_text(f"{worst.test}: {_shown(whole)} from {options.good} to {options.bad}"))
        if not _has_lost(worst):
            print(
                f"Its throughput has not regressed ({worst.verdict}), so there is nothing to find. "
                "To look for a smaller loss, give the test a lower tolerance."
            )
            return 1
        # pytest takes each for the beginning of a name.
        others = [one.nodeid for one in results if not worst.nodeid.startswith(one.nodeid)]
        narrowed = [
            f"--raytrain-tolerance={-whole.change / 2}",
            *(f"--deselect={o}" for o in others),
        ]

        def measure(before: str, now: str) -> Difference | None:
            found = [one for one in clone.compare(before, now, narrowed) if one.test == worst.test]
            difference = _difference(found[0]) if found else None
            said = _shown(difference) if difference else "skipped, as it could not be compared"
            print(f"  {short_commit(now)} against {short_commit(before)}: {said}", flush=True)
            return difference

        finding = bisect(commits, whole, measure)
    _tell(finding, repository)
    return int(finding.kind == "among")


def _difference(result: Result) -> Difference | None:
    if result.change is None or result.interval is None or result.verdict == "changed":
        return None
    return Difference(result.change, *result.interval)


def _has_lost(result: Result) -> bool:
    """A loss of about the tolerance is `inconclusive`, however certain it is."""
    found = _difference(result)
    return found is not None and found.high < 0 and result.verdict in ("regressed", "inconclusive")


def _shown(difference: Difference) -> str:
    return f"{percent(difference.change)} ({span(difference[1:])})"


def _tell(finding: Finding, repository: Repository) -> None:
    def title(commit: str) -> str:
        text = git(repository.top, "log", "-1", "--no-show-signature", "--format=%h %s", commit)
        return plain_text(text.strip())

    if finding.kind == "one":
        assert finding.step
        print(f"This commit changed it by {_shown(finding.step)}:\n  {title(finding.suspects[0])}")
    elif finding.kind == "gradual":
        print("The loss is gradual: no one commit brought most of it. Against the good commit:")
        for commit, found in finding.measured.items():
            print(f"  {_shown(found) if found else 'skipped':<22}  {title(commit)}")
    else:
        print(f"The measurements leave {plural(len(finding.suspects), 'suspect')}, unconfirmed:")
        print(*(f"  {title(commit)}" for commit in finding.suspects), sep="\n")


class _Clone:
    """It borrows the repository's objects, and so writes nothing there."""

    def __init__(self, repository: Repository, folder: Path, arguments: Sequence[str]) -> None:
        self._top, self._folder = repository.top, folder
        self._tree = folder / "clone" / repository.top.name
        self._arguments = [one.replace(f"{self._top}/", f"{self._tree}/") for one in arguments]
        git(folder, "clone", "--shared", "--no-checkout", str(self._top), str(self._tree))

    def compare(self, before: str, now: str, more: Sequence[str] = ()) -> list[Result]:
        git(self._tree, "checkout", "--force", "--detach", now)
        git(self._tree, "clean", "-dfx")
        report, scratch = self._folder / "result.json", self._folder / "run"
        report.unlink(missing_ok=True)
        here = self._tree / Path.cwd().resolve().relative_to(self._top)
        for folder in (here, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "pytest", *self._arguments, *more]
        command += [f"--raytrain-against={before}", f"--raytrain-json={report}"]
        command.append("--raytrain-profile=never")
        files = [name for name in files_in(self._tree) if not name.startswith(".git/")]
        imports = python_path(self._top, self._tree, files, os.environ.get("PYTHONPATH", ""))
        with (self._folder / "pytest.log").open("wb") as log:
            subprocess.run(
                supervised(command, scratch, _GRACE_S),
                cwd=here,
                env=os.environ | {"PYTHONPATH": imports},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return result_file.read(report).results if report.exists() else []

    def log(self) -> str:
        return (self._folder / "pytest.log").read_text(errors="replace")[-3000:]
