"""A script as a source of rounds: those of its fit, or else its whole runs."""

from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure import sources
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.jobs import counting_drawn_rows, time_drawing, time_job
from pytest_raytrain.measure.loop import Harness, Source
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.model.measurement import FIT, JOB
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.ray_compat.data_writes import hearing_writes
from pytest_raytrain.scripts.script import Script
from pytest_raytrain.train.checkpoints import moved_to


def kind_and_source(
    script: Script, one_fit: sources.OneFit, setup: sources.Setup
) -> tuple[str, Source]:
    """Only a run tells which it is. That one stops short of a fit, and is not measured."""
    host, name = script.host, script.target.name
    first = Harness(timeout_s=host.timeout_s, give_up=host.give_up, location=host.connection)
    if setup:
        first.within_deadline(f"The setup of {name}", setup)
    with hearing_writes() as writes, counting_drawn_rows() as drawn:
        has_fit = first.within_deadline(name, lambda: script.run(lambda _: None, connects=True))
    if not has_fit and not writes and not drawn.in_whole_passes:
        raise RaytrainError(
            f"{name} ran to its end, and neither fitted a Ray Train V2 trainer nor wrote a dataset "
            "or drew all its batches in its own process. There is nothing to measure."
        )

    def changed() -> RaytrainError:
        return RaytrainError(f"{name} comes to a fit in some runs, and not in others.")

    def fit(number: int, harness: Harness, instruments: Instrument) -> RunRecord:
        start, records = monotonic(), []

        def on_fit(trainer: Any) -> None:
            trainer = moved_to(host.checkpoints(), trainer)
            records.append(one_fit(trainer, monotonic() - start, harness, instruments))

        if not harness.within_deadline(f"Run {number} of {name}", lambda: script.run(on_fit)):
            raise changed()
        return records[0]

    def job() -> None:
        if script.run(lambda _: None):
            raise changed()

    if has_fit:
        host.checkpoints()  # Its store, if it needs one, is part of the baseline's key.
        return FIT, sources.runs(fit, setup)
    timed = time_job if writes else time_drawing
    return JOB, sources.passes(lambda _: timed(job), setup)
