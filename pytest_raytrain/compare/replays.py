"""Replays: one session for all the tests whose baselines measured the same code."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.other_side import OtherSide
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import Keep, PairedTest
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
from pytest_raytrain.report import comparing, inputs
from pytest_raytrain.results.baselines import StoredBaseline
from pytest_raytrain.sandbox import confinement, server_guard
from pytest_raytrain.text import short_commit


@dataclass(frozen=True, kw_only=True)
class Replay:
    stored: Judged
    """The test's own run was judged by the baseline's rounds, if those are of this machine."""
    file: str
    baseline: StoredBaseline
    changes: InputChanges | None

    def not_run(self, reason: object) -> Result:
        return without_replay(self.stored, str(reason), self.baseline)


@dataclass(eq=False, kw_only=True)
class _ReplayedTest(PairedTest):
    replay: Replay
    code: Code
    is_exact: bool
    """Whether that code is just what the baseline measured, and no stand-in for it."""
    unpinned: list[PackageChange]

    @property
    def other_side(self) -> object:
        """Returns what two tests must have in common in order to share a session."""
        return self.code, self.changes and self.changes.pinned, self.unpinned

    def result(self) -> Result:
        stored, baseline = self.replay.stored, self.replay.baseline
        remarks = [] if self.is_exact else [inputs.stand_in(self.code.commit)]
        stored = replace(stored, remarks=list(dict.fromkeys([*stored.remarks, *remarks])))
        if (replayed := self.judged()) and replayed.counted:
            replayed = replace(replayed, remarks=[*replayed.remarks, *remarks])
            return after_replay(stored, replayed, baseline)
        ending = super().result().ending
        return without_replay(stored, ending.failure or ending.note or "", baseline)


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
    """Yields each test's final result. `mode` is the value of --raytrain-replay."""
    waiting = []
    for replay in sorted(replays, key=_likeliest_failure_first):
        try:
            test = _replayed_test(replay, read_project(), mode, keep)
            _check_may_run(mode, is_attached=invocation.is_attached)
            waiting.append(test)
        except RaytrainError as error:
            yield replay.not_run(error)
    while waiting:
        first = waiting[0]
        group = {test.name: test for test in waiting if test.other_side == first.other_side}
        waiting = [test for test in waiting if test.name not in group]
        side = OtherSide(
            invocation=invocation,
            name=f"commit {short_commit(first.code.commit)}",
            code=first.code,
            project=read_project(),
            pace=pace,
            profile=profile,
            unasked=mode == "auto",
            unpinned=first.unpinned,
        )
        try:
            with closing(side.compared(list(group.values()))) as settled:
                for compared in settled:
                    yield group.pop(compared.name).result()
        except (RaytrainError, OSError) as error:
            for test in group.values():
                yield test.replay.not_run(error)


def _likeliest_failure_first(replay: Replay) -> tuple[bool, float]:
    comparison = replay.stored.judgement.comparison
    return comparison.verdict != "regressed", comparison.throughput.change or 0.0


def can_replay(run: Run, root: Path, mode: str, *, is_attached: bool) -> bool:
    """Returns whether the commit of a baseline's run is at hand, and may run in this mode."""
    if mode == "never" or not run.commit:
        return False
    try:
        _check_may_run(mode, is_attached=is_attached)
        Repository.around(root).commit_of(run.commit)
    except RaytrainError:
        return False
    return True


def _replayed_test(replay: Replay, project: Project, mode: str, keep: Keep) -> _ReplayedTest:
    code, is_exact = baseline_code(project, replay.baseline.path, replay.baseline.run)
    unpinned = replay.changes.unpinned if mode == "always" and replay.changes else []
    return _ReplayedTest(
        replay.stored.result.blank,
        replay.file,
        replayed=True,
        accept=replay.stored.rules.accept,
        counts_only=replay.stored.rules.counts_only,
        kind=replay.baseline.measurement.kind,
        changes=replay.changes,
        keep=keep,
        replay=replay,
        code=code,
        is_exact=is_exact,
        unpinned=[old for old in unpinned if old.before and old.now and not old.on_workers],
    )


def _check_may_run(mode: str, *, is_attached: bool) -> None:
    """Old code that the user did not ask for runs only where the kernel can confine it."""
    if mode != "auto":
        return
    if is_attached:
        where = "on an attached cluster"
    elif not confinement.landlock_version():
        where = "without Landlock, which this kernel or container lacks"
    elif not server_guard.can_guard():
        where = "without a seccomp filter, which this container forbids"
    else:
        return
    raise RaytrainError(comparing.unconfined(where))
