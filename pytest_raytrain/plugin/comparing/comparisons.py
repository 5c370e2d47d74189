"""After the run's own tests and their teardown: compare those that were held back, and rank."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from functools import cache, partial
from pathlib import Path

import pytest

from pytest_raytrain.compare.invocation import Invocation, new_session, workspace
from pytest_raytrain.compare.other_side import OtherSide
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import PairedTest
from pytest_raytrain.compare.ranking import rank, sweeps_among
from pytest_raytrain.compare.replays import Keep, replay_all
from pytest_raytrain.compare.side_process import FOLDER_VARIABLE
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.judging.replayed import against_a_ref
from pytest_raytrain.model.accepting import accepted_for
from pytest_raytrain.model.result import Result
from pytest_raytrain.plugin.comparing.held_reports import HeldTest
from pytest_raytrain.plugin.input_hooks import read_project
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.output.progress import progress_of
from pytest_raytrain.plugin.output.unfinished import keep_unfinished
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.plugin.stash import AGAINST, HELD, STARTING_ENV
from pytest_raytrain.report import run

_SHARED = ["cluster", "address", "scale", "overrides", "s3", "storage", "images", "machine"]
_SHARED += ["timeout_s", "kill_nodes", "workers"]
_PACE = pytest.StashKey[Pace]()


def compare_held(session: pytest.Session, *, cut_short: bool) -> None:
    """Each held test is reported, also where the run or the comparison is cut short."""
    config = session.config
    held = [HeldTest(reports) for reports in config.stash[HELD]]
    waiting = {test.result.nodeid: test for test in held}
    first_by_reason: dict[str, str] = {}

    def keep(nodeid: str, make_result: Callable[[], Result]) -> None:
        waiting[nodeid].so_far = make_result
        keep_unfinished(config, nodeid, make_result)

    def release(test: HeldTest, result: Result) -> None:
        """A reason that several tests share is given in full for the first of them."""
        reason = run.shared_reason(result)
        first = first_by_reason.get(reason) if reason else None
        test.release(config, result, same_reason_as=first)
        if reason and test.reports[0].failed:
            first_by_reason.setdefault(reason, result.nodeid)

    try:
        if not cut_short:
            stop_on_sigterm(config)
            compare = _against if AGAINST in config.stash else _replayed
            with contextlib.closing(compare(config, held, keep)) as results:
                for result in results:
                    progress_of(config).show("")
                    release(waiting.pop(result.nodeid), result)
                    if session.shouldfail or session.shouldstop:
                        break
    finally:
        progress_of(config).show("")
        for test in waiting.values():
            if test.so_far:
                release(test, test.so_far().ended(unfinished=True))


def rank_cases(config: pytest.Config, results: Sequence[Result]) -> list[Result]:
    """Returns the results that have gained a ranking."""
    if not (sweeps := sweeps_among(results)):
        return []
    stop_on_sigterm(config)
    try:
        with workspace(invocation := _invocation(config)) as folder:
            return rank(sweeps, new_session(invocation, folder, "the other side", _pace(config)))
    except RaytrainError as error:
        raise pytest.UsageError(f"--raytrain-rank: {error}") from None
    finally:
        progress_of(config).show("")


def _replayed(config: pytest.Config, held: Sequence[HeldTest], keep: Keep) -> Generator[Result]:
    settings = config.stash[SETTINGS]
    return replay_all(
        [test.pending.replay for test in held if test.pending.replay],
        _invocation(config),
        cache(partial(read_project, config)),
        _pace(config),
        profile=settings.profile,
        mode=settings.replay,
        keep=keep,
    )


def _against(config: pytest.Config, held: Sequence[HeldTest], keep: Keep) -> Generator[Result]:
    settings, ref = config.stash[SETTINGS], config.stash[AGAINST]
    tests = [
        PairedTest(
            test.result.blank,
            test.file,
            accept=accepted_for(test.result.test, settings.accept),
            changes=test.pending.changes,
            keep=lambda so_far: keep(so_far.blank.nodeid, partial(_result_against_a_ref, so_far)),
        )
        for test in held
    ]
    try:
        code, project = (Code(ref.commit), read_project(config)) if ref.commit else (None, None)
        side = OtherSide(
            _invocation(config),
            ref.name,
            _pace(config),
            code,
            project,
            ref.python,
            settings.profile,
        )
        with contextlib.closing(side.compared(tests)) as compared:
            yield from map(_result_against_a_ref, compared)
    except RaytrainError as error:
        raise pytest.UsageError(str(error)) from None


def _result_against_a_ref(test: PairedTest) -> Result:
    judged = test.judged()
    return against_a_ref(judged) if judged else test.without_a_verdict()


def _invocation(config: pytest.Config) -> Invocation:
    settings, repository = config.stash[SETTINGS], None
    with contextlib.suppress(RaytrainError):
        repository = Repository.around(settings.root)
    # A side is not to write pytest's cache or the coverage, which are this run's.
    extra = ["--no-cov"] if config.getoption("cov_source", None) else []
    if config.pluginmanager.has_plugin("cacheprovider"):
        extra += ["-o", f"cache_dir=${FOLDER_VARIABLE}/cache"]
    storage = settings.storage
    return Invocation(
        top=repository.top if repository else settings.root.resolve(),
        repository=repository,
        directory=config.invocation_params.dir,
        arguments=[*extra, *config.invocation_params.args],
        env=config.stash[STARTING_ENV],
        paths=config.args,
        rootdir=config.rootpath,
        root=settings.root,
        settings={name: getattr(settings, name) for name in _SHARED},
        timeout_s=settings.timeout_s,
        writable=[Path(storage)] if storage and "://" not in storage else [],
        prepare=settings.prepare,
    )


def _pace(config: pytest.Config) -> Pace:
    """The replays and the ranking share one budget."""
    return config.stash.setdefault(
        _PACE, Pace(progress_of(config), config.stash[SETTINGS].budget_s)
    )
