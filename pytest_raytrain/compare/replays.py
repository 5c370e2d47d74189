"""Replays: one session for all the tests whose baselines measured the same code."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.other_side import OtherSide
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.trees.baseline_code import baseline_code
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.judging.judged import Judged
from pytest_raytrain.judging.replayed import after_replay, without_replay
from pytest_raytrain.model.findings import InputChanges, PackageChange
from pytest_raytrain.model.measurement import Run
from pytest_raytrain.model.result import Result
from pytest_raytrain.process import confinement, server_guard
from pytest_raytrain.report import comparing, inputs
from pytest_raytrain.results.baselines import StoredBaseline
from pytest_raytrain.text import short_commit

Keep = Callable[[str, Callable[[], Result]], None]
"""It gets a test's id, and a function that makes the result which the test has so far."""


@dataclass(frozen=True, kw_only=True)
class Replay:
    stored: Judged
    """The test's own run was judged by the baseline's rounds, if those are of this machine."""
    file: str
    baseline: StoredBaseline
    changes: InputChanges | None

    def paired_test(self, keep: Keep, remarks: Sequence[str]) -> PairedTest:
        return PairedTest(
            self.stored.result.blank,
            self.file,
            replayed=True,
            accept=self.stored.rules.accept,
            kind=self.baseline.measurement.kind,
            changes=self.changes,
            keep=lambda so_far: keep(so_far.blank.nodeid, partial(self.result, so_far, remarks)),
        )

    def result(self, test: PairedTest, remarks: Sequence[str]) -> Result:
        """The remarks are about the old code, and hold whichever verdict stands."""
        stored = replace(self.stored, remarks=list(dict.fromkeys([*self.stored.remarks, *remarks])))
        replayed = test.judged()
        if replayed and replayed.before:
            replayed = replace(replayed, remarks=[*replayed.remarks, *remarks])
            return after_replay(stored, replayed, self.baseline)
        ending = test.result().ending
        return without_replay(stored, ending.failure or ending.note or "", self.baseline)


@dataclass
class _Group:
    """The replays that can share a side."""

    code: Code
    is_exact: bool
    pinned: list[PackageChange] | None
    unpinned: list[PackageChange]
    waiting: dict[str, Replay] = field(default_factory=dict, compare=False)


def replay_all(
    replays: Sequence[Replay],
    invocation: Invocation,
    read_project: Callable[[], Project],
    pace: Pace,
    *,
    profile: str,
    mode: str,
    keep: Keep,
) -> Generator[Result]:
    """`mode` is the value of --raytrain-replay."""
    groups: list[_Group] = []
    for replay in replays:
        try:
            baseline = replay.baseline
            code, is_exact = baseline_code(read_project(), baseline.path, baseline.run)
            if obstacle := why_not_unasked(mode, is_attached=bool(invocation.settings["address"])):
                raise RaytrainError(obstacle)
        except RaytrainError as error:
            yield without_replay(replay.stored, str(error), replay.baseline)
            continue
        group = _Group(code, is_exact, replay.changes and replay.changes.pinned, [])
        if mode == "always" and replay.changes:
            on_both = (change for change in replay.changes.unpinned if change.before and change.now)
            group.unpinned = [change for change in on_both if not change.on_workers]
        if group not in groups:
            groups.append(group)
        groups[groups.index(group)].waiting[replay.stored.result.test] = replay
    for group in groups:
        side = OtherSide(
            invocation,
            f"commit {short_commit(group.code.commit)}",
            pace,
            group.code,
            read_project(),
            profile=profile,
            unasked=mode == "auto",
            unpinned=group.unpinned,
        )
        remarks = [] if group.is_exact else [inputs.stand_in(group.code.commit)]
        tests = [replay.paired_test(keep, remarks) for replay in group.waiting.values()]
        try:
            for test in side.compared(tests):
                yield group.waiting.pop(test.name).result(test, remarks)
        except (RaytrainError, OSError) as error:
            for replay in group.waiting.values():
                yield without_replay(replay.stored, str(error), replay.baseline)


def can_replay(run: Run, root: Path, mode: str, *, is_attached: bool) -> bool:
    """Returns whether the commit of a baseline's run is at hand, and may run in this mode."""
    if mode == "never" or not run.commit or why_not_unasked(mode, is_attached=is_attached):
        return False
    try:
        Repository.around(root).commit_of(run.commit)
    except RaytrainError:
        return False
    return True


def why_not_unasked(mode: str, *, is_attached: bool) -> str | None:
    """Returns why old code may not run in this mode, if the kernel could not confine it."""
    if mode != "auto":
        return None
    if is_attached:
        return comparing.unconfined("on an attached cluster")
    if not confinement.landlock_version():
        return comparing.unconfined("without Landlock, which this kernel or container lacks")
    if not server_guard.can_guard():
        return comparing.unconfined("without a seccomp filter, which this container forbids")
    return None
