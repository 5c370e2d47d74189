"""`raytrain run`: one run of a script, which is followed until it ends or is ended."""

import contextlib
import math
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pytest_raytrain.measure.measured_test import MeasuredTest
from pytest_raytrain.model.executions import ScriptRun
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.report.script import kept
from pytest_raytrain.sandbox.kept_runs import folder_of_a_run
from pytest_raytrain.scripts.figures import RunFigures
from pytest_raytrain.scripts.host import ScriptHost
from pytest_raytrain.scripts.location import ScriptLocation
from pytest_raytrain.scripts.messages import Ended, FitBegins, FitOrder, Refused
from pytest_raytrain.scripts.rows import nothing_to_measure
from pytest_raytrain.scripts.run import RunningScript, end, running
from pytest_raytrain.scripts.stage import (
    ConfinedStage,
    Stage,
    confined_stage,
    shares_our_terminal,
    temporary_folder,
)
from pytest_raytrain.scripts.targets import Target
from pytest_raytrain.text import duration, minutes_and_seconds

# A line of progress follows another no sooner than this, and the gaps grow with the run.
_LEAST_GAP_S, _USUAL_GAP_S, _LONGEST_GAP_S = 2.0, 5.0, 300.0
_OWN_CLUSTER_INSTEAD = (
    'it asks for a running cluster with address="auto", and got a new one on this machine; '
    "--in-place runs it on that cluster"
)


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """The options of the command."""

    in_place: bool
    writes: Sequence[str]
    for_s: float | None
    is_profiled: bool


class Outcome(NamedTuple):
    status: int
    """This is the script's exit status, as a shell gives it."""
    problem: str | None
    """This says why the script failed, or why it has no figures."""


def run_once(
    test: MeasuredTest, host: ScriptHost, target: Target, wishes: Wishes, say: Callable[[str], None]
) -> Outcome:
    """A script that fails is reported as far as it came."""
    with contextlib.ExitStack() as stack:
        folder = None
        if wishes.in_place:
            stage = Stage(host, target, stack.enter_context(temporary_folder(host)))
        else:
            folder = stack.enter_context(folder_of_a_run())
            stage = stack.enter_context(confined_stage(host, target, wishes.writes, folder))
        follower = _Follower(stage, wishes, kept_in=folder, say=say)
        follower.follow()
        script = follower.script_run()
        if isinstance(stage, ConfinedStage) and (files := stage.copy.keep_only_what_was_written()):
            script = replace(script, kept_in=str(folder), kept_files=files)
    if measured := follower.figures.measured(follower.remarks):
        test.take_single_run(measured.kind, measured.record, measured.profile, script)
        return Outcome(follower.status, problem=follower.failure)
    if script.kept_files:
        say(kept(script))
    return Outcome(follower.status, problem=follower.failure or follower.why_unmeasured())


class _Follower:
    """Takes the messages of a running script, shows its progress, and decides when it ends."""

    def __init__(
        self, stage: Stage, wishes: Wishes, *, kept_in: Path | None, say: Callable[[str], None]
    ) -> None:
        self._stage, self._wishes, self._kept_in, self._say = stage, wishes, kept_in, say
        self._location, self._name = ScriptLocation(stage), stage.launch.target.name
        self.figures = RunFigures(self._location, stage.host.root, is_profiled=wishes.is_profiled)
        self.failure: str | None = None
        self.status = 0
        self.remarks: list[str] = []
        self._ending: str | None = None
        self._signals: list[int] = []
        self._fit_place: str | None = None
        self._began = self._said_at = monotonic()
        self._said = ""

    def follow(self) -> None:
        launch = replace(self._stage.launch, is_profiled=self._wishes.is_profiled)
        with (
            self._noting_signals(),
            running(self._stage, launch) as run,
            contextlib.closing(self.figures),
        ):
            self._run, self._began = run, monotonic()
            self._location.follow(run)
            where = "in a copy of the project"
            if self._wishes.in_place:
                where = "in place, with all its effects"
            self._say(f"raytrain [0:00] running {self._name} {where}")
            while not (run.ended or self._ending or self.failure):
                self._hear(run)
            with self._sparing_a_real_run():
                self.figures.stop()
            self._wait_for_exit(run)
            self.status = run.status

    def script_run(self) -> ScriptRun:
        progress = self._run.progress
        return ScriptRun(
            seconds=progress.seconds,
            imports_s=progress.imports_s,
            connecting_s=progress.connecting_s,
            datasets_s=self.figures.datasets_s(),
            waiting_s=self.figures.waiting_s(),
            fit_s=progress.fit_s,
            fit_place=self._fit_place,
            ending=self._ending,
        )

    def why_unmeasured(self) -> str:
        if self._ending:
            doing = self.figures.standing()[0]
            return f"{self._name} had no rows yet, and {self._ending}: {doing}."
        if self._run.sightings and not self.figures.fit_trouble:
            return f"{self._name} has no rate, as no rows were seen to come from its sources."
        return self.figures.fit_trouble or str(nothing_to_measure(self._name))

    def _hear(self, run: RunningScript) -> None:
        if self._signals:  # Any later message of the script is about its clean-up.
            self._ending = f"was ended by {signal.Signals(self._signals[0]).name}"
            return
        news = run.receive()
        with self._sparing_a_real_run():
            self.figures.hear(news, run)
        if isinstance(news, Refused):
            self.failure = news.reason
        elif isinstance(news, FitBegins):
            if news.place:
                file, line = news.place
                self._fit_place = self.figures.named(self._stage.at_home(file), line)
            run.order(FitOrder(self._checkpoints()))
        elif not isinstance(news, Ended):
            with self._sparing_a_real_run():
                self._ending = self._reason_to_end()
                self._show_progress()

    @contextlib.contextmanager
    def _sparing_a_real_run(self) -> Iterator[None]:
        """A job that runs in place is not to end because its figures could not be had."""
        try:
            yield
        except Exception as error:
            if not self._wishes.in_place:
                raise
            remark = f"some of the run could not be followed: {error!r:.200}"
            if remark not in self.remarks:
                self.remarks.append(remark)

    def _checkpoints(self) -> bytes | None:
        if self._kept_in is None:
            return None
        shared = self._stage.host.checkpoints
        return pickle.dumps(shared() if shared else str(self._kept_in / "ray_results"))

    def _reason_to_end(self) -> str | None:
        wishes, lasted_s = self._wishes, monotonic() - self._began
        if wishes.for_s is not None:
            return f"was ended by --for={wishes.for_s:g}" if lasted_s >= wishes.for_s else None
        # Nothing could put back what a real write leaves half done.
        if wishes.in_place or wishes.writes:
            return None
        if self.figures.has_settled():
            return "was ended once its rate had settled; --for=inf runs it to its end"
        if lasted_s >= (timeout_s := self._stage.host.timeout_s):
            return f"was ended after {duration(timeout_s)}; --for=inf runs it to its end"
        return None

    def _show_progress(self) -> None:
        now = monotonic()
        if now - self._said_at < _LEAST_GAP_S:
            return
        usual_s = min(max(_USUAL_GAP_S, (now - self._began) / 5), _LONGEST_GAP_S)
        doing, figures = self.figures.standing()
        # A script's own lines change too often to be news.
        state = "running" if doing.startswith("running") else f"{doing} {bool(figures)}"
        if state != self._said or now - self._said_at >= usual_s:
            self._said, self._said_at = state, now
            text = f"{doing}: {figures()}" if figures else doing
            self._say(f"raytrain [{minutes_and_seconds(now - self._began)}] {text}")

    def _wait_for_exit(self, run: RunningScript) -> None:
        in_place = self._wishes.in_place
        if not (self._ending or self.failure):
            run.wait_for_exit(math.inf, lambda: bool(self._signals))
        elif not (in_place and signal.SIGINT in self._signals and shares_our_terminal()):
            # A script on our terminal has had the user's Ctrl-C already.
            run.send_signal(self._signals[0] if self._signals else signal.SIGINT)
        if end(run, self._stage.ending_s, lambda: len(self._signals) > 1) and not run.ended:
            self.remarks.append("it did not end when it was told to, and was killed")
        was_cut_short = self._ending and not (in_place and self._signals)
        if run.ended and run.ended.failure and not (self.failure or was_cut_short):
            self.failure = run.failure(run.ended.failure)
        elif refusal := self._stage.refusal():
            self.remarks.append(refusal)
        if run.progress.has_own_cluster_instead:
            self.remarks.append(_OWN_CLUSTER_INSTEAD)

    @contextlib.contextmanager
    def _noting_signals(self) -> Iterator[None]:
        """Ctrl-C ends the script and not pytest, which has yet to write the report."""
        usual = {
            number: signal.signal(number, lambda received, _: self._signals.append(received))
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
