"""After the run's own tests and their teardown: compare those that were held back, and rank."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from functools import cache, partial
from pathlib import Path

import pytest

from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.other_side import OtherSide
from pytest_raytrain.compare.pace import Pace
from pytest_raytrain.compare.paired_test import Keep, PairedTest
from pytest_raytrain.compare.ranking import rank, sweeps_among
from pytest_raytrain.compare.replays import replay_all
from pytest_raytrain.compare.session import Session
from pytest_raytrain.compare.side_process import FOLDER_VARIABLE, Launcher
from pytest_raytrain.compare.trees.checkout import Code
from pytest_raytrain.compare.trees.repository import Repository
from pytest_raytrain.errors import RaytrainError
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
from pytest_raytrain.text import plain_text

# Both sides get these settings of ours, whatever their ini files say.
_SHARED_SETTINGS = ["cluster", "address", "scale", "overrides", "s3", "storage", "images"]
_SHARED_SETTINGS += ["machine", "timeout_s", "kill_nodes", "workers", "counts"]
_PACE = pytest.StashKey[Pace]()


def compare_held(session: pytest.Session, *, cut_short: bool) -> None:
    """Reports each held test with what it has, also if the run or the comparison is cut short."""
    config = session.config
    held = [HeldTest.of(reports) for reports in config.stash[HELD]]
    waiting = {test.result.nodeid: test for test in held}
    so_far: dict[str, Callable[[], Result]] = {
        nodeid: test.uncompared_result for nodeid, test in waiting.items() if test.pending.replay
    }
    first_by_reason: dict[str, str] = {}

    def keep(nodeid: str, make_result: Callable[[], Result]) -> None:
        so_far[nodeid] = make_result
        keep_unfinished(config, nodeid, make_result)

    def release(result: Result) -> None:
        """A reason that several tests share is given in full only for the first of them."""
        test, reason = waiting.pop(result.nodeid), run.shared_reason(result)
        test.release(config, result, same_reason_as=first_by_reason.get(reason or ""))
        if reason and test.reports[0].failed:
            first_by_reason.setdefault(reason, result.nodeid)

    try:
        if not cut_short:
            stop_on_sigterm(config)
            compare = _against if AGAINST in config.stash else _replayed
            with contextlib.closing(compare(config, held, keep)) as results:
                for result in results:
                    progress_of(config).show("")
                    release(result)
                    if session.shouldfail or session.shouldstop:
                        break
                    if waiting:
                        _tell_of_a_drop(config, result)
    finally:
        progress_of(config).show("")
        for nodeid in list(waiting):
            if nodeid in so_far:
                release(so_far[nodeid]().ended(unfinished=True))


def _tell_of_a_drop(config: pytest.Config, result: Result) -> None:
    """pytest shows a failure only at the run's end, which may be minutes away."""
    if result.compared and result.decision.verdict == "regressed" and result.ending.failure:
        progress_of(config).say(plain_text(f"{result.test}: {result.ending.failure}", keep="\n"))


def rank_cases(config: pytest.Config, results: Sequence[Result]) -> list[Result]:
    """Returns the results that have gained a ranking."""
    if not (sweeps := sweeps_among(results)):
        return []
    stop_on_sigterm(config)
    invocation = _invocation(config)
    try:
        with invocation.workspace() as folder:
            launcher = Launcher(invocation, folder, "the other side")
            return rank(sweeps, Session(launcher, _pace(config)))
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
    tests = [
        PairedTest(
            test.result.blank,
            test.file,
            accept=accepted_for(test.result.test, config.stash[SETTINGS].accept),
            counts_only=config.stash[SETTINGS].counts,
            changes=test.pending.changes,
            keep=keep,
        )
        for test in held
    ]
    try:
        with contextlib.closing(_compared_with_ref(config, tests)) as compared:
            for test in compared:
                yield test.result()
    except RaytrainError as error:
        raise pytest.UsageError(str(error)) from None
    except KeyboardInterrupt:
        for test in tests:
            if so_far := test.unjudged():
                keep_unfinished(config, so_far.nodeid, so_far.ended)
        raise


def _compared_with_ref(config: pytest.Config, tests: Sequence[PairedTest]) -> Generator[PairedTest]:
    ref, profile = config.stash[AGAINST], config.stash[SETTINGS].profile
    invocation, pace = _invocation(config), _pace(config)
    if ref.commit:
        side = OtherSide(
            invocation=invocation,
            name=ref.name,
            code=Code(ref.commit),
            project=read_project(config),
            pace=pace,
            profile=profile,
            python=ref.python,
        )
        yield from side.compared(tests)
    else:
        with invocation.workspace() as folder:
            launcher = Launcher(invocation, folder, ref.name, python=ref.python)
            yield from Session(launcher, pace, profile=profile).compared(tests)


def _invocation(config: pytest.Config) -> Invocation:
    settings, repository = config.stash[SETTINGS], None
    with contextlib.suppress(RaytrainError):
        repository = Repository.around(settings.root)
    # A side is not to write pytest's cache or the coverage, which are this run's.
    options = ["--no-cov"] if config.getoption("cov_source", None) else []
    if config.pluginmanager.has_plugin("cacheprovider"):
        options += ["-o", f"cache_dir=${FOLDER_VARIABLE}/cache"]
    storage = settings.storage
    return Invocation(
        top=repository.top if repository else settings.root.resolve(),
        repository=repository,
        directory=config.invocation_params.dir,
        arguments=[*options, *config.invocation_params.args],
        env=config.stash[STARTING_ENV],
        paths=config.args,
        rootdir=config.rootpath,
        root=settings.root,
        settings={name: getattr(settings, name) for name in _SHARED_SETTINGS},
        timeout_s=settings.timeout_s,
        writable=[Path(storage)] if storage and "://" not in storage else [],
        prepare=settings.prepare,
    )


def _pace(config: pytest.Config) -> Pace:
    """The replays and the ranking share one budget."""
    pace = Pace(progress_of(config), config.stash[SETTINGS].budget_s)
    return config.stash.setdefault(_PACE, pace)
