"""A script as a source of rounds: those of its fit, of its one long job, or else its whole runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure import sources
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.jobs import Count, time_drawing, time_job
from pytest_raytrain.measure.loop import Harness, Source
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.measure.streams.steady_job import steady_job
from pytest_raytrain.model.measurement import FIT, JOB, STEADY_JOB
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.scripts.script import Script
from pytest_raytrain.scripts.trial import try_out
from pytest_raytrain.train.checkpoints import moved_to

_GUESS = "cut into rounds, and ended in its first long write; steady=False runs it whole"


@dataclass(frozen=True)
class Measuring:
    """What the test has said of how its script is measured."""

    one_fit: Callable[[], sources.OneFit]
    count: Count
    steady: bool | None
    setup: sources.Setup


def kind_and_source(script: Script, how: Measuring) -> tuple[str, Source]:
    host, name, setup = script.host, script.target.name, how.setup
    first = Harness(timeout_s=host.timeout_s, give_up=host.give_up, location=host.connection)
    if setup:
        first.within_deadline(f"The setup of {name}", setup)
    trial = first.within_deadline(name, lambda: try_out(script, how.steady))
    if not any(trial):
        raise RaytrainError(
            f"{name} ran to its end, and neither fitted a Ray Train V2 trainer nor wrote a dataset "
            "or drew all its batches in its own process. There is nothing to measure."
        )

    def changed() -> RaytrainError:
        return RaytrainError(f"{name} comes to a fit in some runs, and not in others.")

    def fit(number: int, harness: Harness, instruments: Instrument) -> RunRecord:
        start, records = monotonic(), list[RunRecord]()

        def on_fit(trainer: Any) -> None:
            trainer = moved_to(host.checkpoints(), trainer)
            records.append(one_fit(trainer, monotonic() - start, harness, instruments))

        if not harness.within_deadline(f"Run {number} of {name}", lambda: script.run(on_fit)):
            raise changed()
        return records[0]

    def job() -> None:
        if script.run(lambda _: None):
            raise changed()

    if trial.fits:
        one_fit = how.one_fit()
        host.checkpoints()  # Its store, if it needs one, is part of the baseline's key.
        return FIT, sources.runs(fit, setup)
    if trial.is_long_job or how.steady:
        return STEADY_JOB, steady_job(job, how.count, setup, None if how.steady else _GUESS)
    timed = time_job if trial.writes else time_drawing
    return JOB, sources.passes(lambda _: timed(job, how.count), setup)
