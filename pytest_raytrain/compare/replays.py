"""Replays: one session for all the tests whose baselines measured the same code."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.trees.baseline_code import baseline_code
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.compare.with_inputs import OtherSide
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.judging.replayed import after_replay, without_replay
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.result import Result
from pytest_raytrain.process import confinement
from pytest_raytrain.report import inputs as words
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
    versions: dict[str, str] = field(default_factory=dict)
    waiting: dict[str, tuple[Replay, PairedTest]] = field(default_factory=dict)

    def takes(self, code: Code, versions: dict[str, str]) -> bool:
        agree = all(self.versions.get(name, it) == it for name, it in versions.items())
        return agree and code == self.code


def replay_all(
    replays: Sequence[Replay],
    invocation: Invocation,
    pace: Pace,
    *,
    profile: str,
    unasked: bool,
) -> Generator[Result]:
    groups: list[_Group] = []
    for replay in replays:
        try:
            code, ignored = _code(replay, invocation, unasked=unasked)
        except RaytrainError as error:
            yield without_replay(replay.stored, str(error), replay.baseline)
            continue
        inputs, test = replay.baseline.measurement.runs[-1].inputs, replay.paired_test()
        versions, test.uncompared = inputs.packages if inputs else {}, ignored
        group = next((group for group in groups if group.takes(code, versions)), None)
        if group is None:
            groups.append(group := _Group(code))
        group.versions |= versions
        group.waiting[test.name] = replay, test
    for group in groups:
        name = f"commit {short_commit(group.code.commit)}"
        side = OtherSide(invocation, name, pace, group.code, profile=profile, unasked=unasked)
        try:
            yield from _replay_group(side, group.waiting)
        except (RaytrainError, OSError) as error:
            for replay, _ in group.waiting.values():
                yield without_replay(replay.stored, str(error), replay.baseline)


def _replay_group(
    side: OtherSide, waiting: dict[str, tuple[Replay, PairedTest]]
) -> Generator[Result]:
    """Each test leaves `waiting` with its result."""
    overlay = side.overlay([test for _, test in waiting.values()])
    for replay, test in list(waiting.values()):
        if test.uncompared and len(test.uncompared) == len(replay.stored.changed_inputs or ()):
            del waiting[test.name]
            yield without_replay(replay.stored, words.lost(test.uncompared), replay.baseline)
    if waiting:
        for result in side.results([test for _, test in waiting.values()], overlay):
            replay, _ = waiting.pop(result.test)
            yield after_replay(replay.stored, result, replay.baseline)


def _code(replay: Replay, invocation: Invocation, *, unasked: bool) -> tuple[Code, dict[str, str]]:
    """With the changed files that it cannot have, and why."""
    repository = invocation.repository or Repository.around(invocation.top)
    run, root = replay.baseline.measurement.runs[-1], invocation.root or invocation.top
    changes = replay.changes or InputChanges()
    code, ignored = baseline_code(repository, replay.path, run, root.resolve(), changes.added)
    unconfined = None
    if invocation.settings.get("address"):
        unconfined = "on an attached cluster"
    elif not confinement.landlock_version():
        unconfined = "without Landlock, which this kernel or container lacks"
    if unasked and unconfined:
        raise RaytrainError(
            f"Old code cannot be kept from changing your files {unconfined}. To run it all the "
            "same, pass --raytrain-replay=always."
        )
    return code, dict.fromkeys(sorted(ignored.intersection(changes.edited)), words.IGNORED)
