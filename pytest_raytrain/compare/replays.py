"""Replays: one session for all the tests whose baselines measured the same code."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.compare.baseline_code import baseline_code
from pytest_raytrain.compare.checkout import Code
from pytest_raytrain.compare.invocation import Invocation, open_session
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.judging.replayed import after_replay, without_replay
from pytest_raytrain.model.result import Result
from pytest_raytrain.process import confinement
from pytest_raytrain.results.baseline_file import Baseline
from pytest_raytrain.text import short_commit


@dataclass(frozen=True)
class Replay:
    stored: Result
    """The test's own run, judged by the baseline's rounds if those are of this machine class."""
    file: str
    path: Path
    baseline: Baseline

    def paired_test(self) -> PairedTest:
        stored = self.stored
        blank = Result(test=stored.test, nodeid=stored.nodeid, params=stored.params)
        accept = stored.rules.accept if stored.rules else None
        return PairedTest(blank, self.file, replayed=True, accept=accept)


def replay_all(
    replays: Sequence[Replay],
    invocation: Invocation,
    say: Callable[[str], None],
    *,
    profile: str,
    unasked: bool,
) -> Generator[Result]:
    codes: list[Code] = []
    groups: list[list[Replay]] = []
    for replay in replays:
        try:
            code = _code(replay, invocation, unasked=unasked)
        except RaytrainError as error:
            yield without_replay(replay.stored, str(error), replay.baseline)
            continue
        if code not in codes:
            codes.append(code)
            groups.append([])
        groups[codes.index(code)].append(replay)
    for code, left in zip(codes, groups, strict=True):
        name = f"commit {short_commit(code.commit)}"
        try:
            with open_session(
                invocation, name, say, code=code, profile=profile, unasked=unasked
            ) as session:
                for result in session.results([replay.paired_test() for replay in left]):
                    replay = left.pop(0)
                    yield after_replay(replay.stored, result, replay.baseline)
        except (RaytrainError, OSError) as error:
            for replay in left:
                yield without_replay(replay.stored, str(error), replay.baseline)


def _code(replay: Replay, invocation: Invocation, *, unasked: bool) -> Code:
    if invocation.repository is None:
        raise RaytrainError(f"{invocation.top} is not in a git repository.")
    code = baseline_code(invocation.repository, replay.path, replay.baseline.measurement.runs[-1])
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
    return code
