"""Replays: one session for all the tests whose baselines measured the same code."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.other_side import OtherSide
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.trees.baseline_code import baseline_code
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.judging.replayed import after_replay, with_stand_in, without_replay
from pytest_raytrain.model.findings import InputChanges, PackageChange
from pytest_raytrain.model.result import Result
from pytest_raytrain.process import confinement, server_guard
from pytest_raytrain.report import comparing
from pytest_raytrain.results.baseline_file import Baseline
from pytest_raytrain.text import short_commit


@dataclass(frozen=True)
class Replay:
    stored: Result
    """The test's own run, judged by the baseline's rounds if those are of this machine class."""
    file: str
    path: Path
    baseline: Baseline
    changes: InputChanges | None
    keep: Callable[[Result], None] = lambda _: None
    """Gets the result that it has before its replay has ended."""

    def paired_test(self) -> PairedTest:
        stored = self.stored
        accept = stored.rules.accept if stored.rules else None
        return PairedTest(
            stored.blank,
            self.file,
            replayed=True,
            accept=accept,
            kind=self.baseline.measurement.kind,
            changes=self.changes,
            keep=lambda so_far: self.keep(after_replay(stored, so_far, self.baseline)),
        )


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
) -> Generator[Result]:
    """`mode` is the value of --raytrain-replay."""
    groups: list[_Group] = []
    for replay in replays:
        try:
            run = replay.baseline.measurement.runs[-1]
            code, is_exact = baseline_code(read_project(), replay.path, run)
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
        groups[groups.index(group)].waiting[replay.stored.test] = replay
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
        try:
            for result in side.results([replay.paired_test() for replay in group.waiting.values()]):
                replay = group.waiting.pop(result.test)
                result = after_replay(replay.stored, result, replay.baseline)
                yield result if group.is_exact else with_stand_in(result, group.code.commit)
        except (RaytrainError, OSError) as error:
            for replay in group.waiting.values():
                yield without_replay(replay.stored, str(error), replay.baseline)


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
