"""`raytrain bisect` searches a line of commits for the one that made a test slower."""

import argparse
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_raytrain.cli.project import prepare_command
from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.pace import Audience, Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.session import Session
from pytest_raytrain.compare.side_process import Launcher
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.result import Result
from pytest_raytrain.process.git import git
from pytest_raytrain.text import percent, plain_text, plural, short_commit, span

# The search ends after this many commits in a row that were neither clearly fast nor clearly slow.
_MOST_UNCLEAR = 3
# A commit that brought less of the whole loss than this is one of several.
_MOST_OF_THE_LOSS = 0.6


class Difference(NamedTuple):
    change: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.change)} ({span((self.low, self.high))})"


@dataclass(frozen=True)
class Finding:
    kind: Literal["one", "gradual", "among"]
    suspects: Sequence[str]
    step: Difference | None
    """The suspects cost this much together."""
    measured: dict[str, Difference | None]
    """Each of these commits was compared with the good one."""


def run(options: argparse.Namespace) -> int:
    repository = Repository.around(Path.cwd())
    commits = repository.line(options.good, options.bad)
    results = _compare(repository, commits[0], commits[-1], options.after_dashes)
    compared = [(result, change) for result in results if (change := _difference(result))]
    if not compared:
        reasons = [result.ending.failure or result.ending.note or "" for result in results]
        raise RaytrainError("\n".join([f"No test could be compared at {options.bad}.", *reasons]))
    # A loss of about the tolerance is `inconclusive`, however certain it is.
    losses = [
        (result, difference)
        for result, difference in compared
        if difference.high < 0 and result.decision.verdict in ("regressed", "inconclusive")
    ]
    worst, whole = min(losses or compared, key=lambda test: test[1].change)
    print(plain_text(f"{worst.test}: {whole} from {options.good} to {options.bad}"))
    if not losses:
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
        outcome = difference or "skipped, as it could not be compared"
        print(f"  {short_commit(now)} against {short_commit(before)}: {outcome}", flush=True)
        return difference

    finding = bisect(commits, whole, measure)
    _print_finding(finding, repository)
    return 1 if finding.kind == "among" else 0


def bisect(
    commits: Sequence[str], whole: Difference, measure: Callable[[str, str], Difference | None]
) -> Finding:
    """The first commit is good, and the last is slower than that by `whole`.

    `measure` compares its second commit with its first, and returns None if it cannot.
    """
    good, bad, half = 0, len(commits) - 1, whole.change / 2
    seen: dict[int, Difference | None] = {bad: whole}
    unclear = 0
    while unclear < _MOST_UNCLEAR:
        if not (untried := [index for index in range(good + 1, bad) if index not in seen]):
            break
        middle = min(untried, key=lambda index: abs(2 * index - good - bad))
        difference = seen[middle] = measure(commits[0], commits[middle])
        if difference is None:
            continue
        if difference.low > half:
            good, unclear = middle, 0
        elif difference.change < half and difference.high < 0:
            bad, unclear = middle, 0
        else:
            unclear += 1
    step = whole if (good, bad) == (0, len(commits) - 1) else measure(commits[good], commits[bad])
    suspects = commits[good + 1 : bad + 1]
    measured = {commits[index]: seen[index] for index in sorted(seen)}
    if step and step.change > _MOST_OF_THE_LOSS * whole.change and step.low > whole.change:
        return Finding("gradual", commits[1:], step, measured)
    if len(suspects) == 1:
        return Finding("one" if step and step.high < 0 else "among", suspects, step, measured)
    # Such a commit is surely slower than the good one, and surely faster than the bad one.
    is_any_between = any(
        loss and loss.high < 0 and loss.low > whole.change for loss in seen.values()
    )
    return Finding("gradual" if is_any_between else "among", suspects, step, measured)


def _compare(
    repository: Repository, before: str, now: str, arguments: list[str], names: Sequence[str] = ()
) -> list[Result]:
    """Compares copies of two commits in the named tests, or in all that the arguments select."""
    root, prepare = prepare_command(arguments)
    invocation = Invocation(
        top=repository.top,
        repository=repository,
        directory=Path.cwd(),
        arguments=arguments,
        env=dict(os.environ),
    )
    preparing = replace(invocation, root=root, prepare=prepare)
    with invocation.workspace() as folder:
        old, new = (preparing.copy_of(Code(commit), folder) for commit in (before, now))
        for copy in (old, new):
            preparing.prepare_copy(copy, folder, Audience())
        theirs = Launcher(invocation, folder, short_commit(before), copy=old)
        ours = Launcher(invocation, folder, short_commit(now), copy=new, is_ours=True)
        session = Session(theirs, Pace(), ours=ours)
        tests = [
            PairedTest(Result(test=name, nodeid=name), name.partition("::")[0])
            for name in names or session.collect_our_tests()
        ]
        return [test.result() for test in session.compared(tests)]


def _difference(result: Result) -> Difference | None:
    decision = result.decision
    if decision.change is None or decision.interval is None or decision.verdict == "changed":
        return None
    return Difference(decision.change, *decision.interval)


def _print_finding(finding: Finding, repository: Repository) -> None:
    def title(commit: str) -> str:
        text = git(repository.top, "log", "-1", "--no-show-signature", "--format=%h %s", commit)
        return plain_text(text.strip())

    if finding.kind == "one":
        print(f"This commit changed it by {finding.step}:\n  {title(finding.suspects[0])}")
    elif finding.kind == "gradual":
        print("The loss is gradual: no one commit brought most of it. Against the good commit:")
        for commit, difference in finding.measured.items():
            print(f"  {difference or 'skipped'!s:<22}  {title(commit)}")
    else:
        print(f"The measurements leave {plural(len(finding.suspects), 'suspect')}, unconfirmed:")
        print(*(f"  {title(commit)}" for commit in finding.suspects), sep="\n")
