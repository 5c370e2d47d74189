"""`raytrain bisect`. Each step compares copies of two commits, side by side."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_raytrain.cli.project import prepare_command
from pytest_raytrain.compare.bisection import Difference, Finding, bisect
from pytest_raytrain.compare.invocation import (
    Invocation,
    copy_of,
    new_session,
    prepare_copy,
    workspace,
)
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.result import Result
from pytest_raytrain.process.git import git
from pytest_raytrain.text import percent, plain_text, plural, short_commit, span


def run(options: argparse.Namespace) -> int:
    repository = Repository.around(Path.cwd())
    commits = repository.line(options.good, options.bad)
    results = _compare(repository, commits[0], commits[-1], options.after_dashes)
    compared = [result for result in results if _difference(result)]
    if not compared:
        reasons = [result.ending.failure or result.ending.note or "" for result in results]
        raise RaytrainError("\n".join([f"No test could be compared at {options.bad}.", *reasons]))
    worst = min(compared, key=lambda result: (not _has_lost(result), result.decision.change or 0.0))
    whole = _difference(worst)
    assert whole
    print(plain_text(f"{worst.test}: {_shown(whole)} from {options.good} to {options.bad}"))
    if not _has_lost(worst):
        print(
            f"Its throughput has not regressed ({worst.decision.verdict}), so there is nothing "
            "to find. To look for a smaller loss, give the test a lower tolerance."
        )
        return 1
    arguments = [*options.after_dashes, f"--raytrain-tolerance={-whole.change / 2}"]

    def measure(before: str, now: str) -> Difference | None:
        try:
            difference = _difference(*_compare(repository, before, now, arguments, [worst.test]))
        except RaytrainError:
            difference = None
        said = _shown(difference) if difference else "skipped, as it could not be compared"
        print(f"  {short_commit(now)} against {short_commit(before)}: {said}", flush=True)
        return difference

    finding = bisect(commits, whole, measure)
    _tell(finding, repository)
    return int(finding.kind == "among")


def _compare(
    repository: Repository, before: str, now: str, arguments: list[str], names: Sequence[str] = ()
) -> list[Result]:
    """Without `names`, it compares all the measured tests that the arguments select."""
    root, prepare = prepare_command(arguments)
    invocation = Invocation(
        repository.top, repository, Path.cwd(), arguments, dict(os.environ), prepare=prepare
    )
    with workspace(invocation) as folder:
        theirs, ours = (copy_of(invocation, Code(commit), folder) for commit in (before, now))
        for copy in (theirs, ours):
            prepare_copy(replace(invocation, root=root), copy, folder, Pace())
        session = new_session(
            invocation, folder, short_commit(before), Pace(), theirs=theirs, ours=ours
        )
        tests = [
            PairedTest(Result(test=name, nodeid=name), name.partition("::")[0])
            for name in names or session.our_tests()
        ]
        return [test.result() for test in session.compared(tests)]


def _difference(result: Result) -> Difference | None:
    if (
        result.decision.change is None
        or result.decision.interval is None
        or result.decision.verdict == "changed"
    ):
        return None
    return Difference(result.decision.change, *result.decision.interval)


def _has_lost(result: Result) -> bool:
    """A loss of about the tolerance is `inconclusive`, however certain it is."""
    found = _difference(result)
    return (
        found is not None
        and found.high < 0
        and result.decision.verdict in ("regressed", "inconclusive")
    )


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
