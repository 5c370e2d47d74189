"""What the measuring loop asks of the place where a script's work runs."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.measure.instruments.object_store import ObjectStoreUse
from pytest_raytrain.measure.instruments.probe import LocalProbe
from pytest_raytrain.measure.instruments.profiler import Collector
from pytest_raytrain.measure.loop import WorkLocation
from pytest_raytrain.process.stacks import hangs, whereabouts
from pytest_raytrain.process.stacks.samples import Sample
from pytest_raytrain.scripts.messages import Progress
from pytest_raytrain.scripts.run import RunningScript
from pytest_raytrain.scripts.stage import Stage


class ScriptLocation(WorkLocation):
    """The script's process reads its cluster, and this passes on what it last reported."""

    def __init__(self, stage: Stage) -> None:
        self.is_profiling = False
        self._stage = stage
        self._runs: list[RunningScript] = []

    def follow(self, run: RunningScript) -> None:
        self._runs.append(run)

    @property
    def _progress(self) -> Progress:
        return self._runs[-1].progress if self._runs else Progress()

    def instruments(self) -> list[Instrument]:
        connection = self._stage.host.connection
        store = ObjectStoreUse(
            referenced_bytes=lambda: self._progress.referenced_bytes,
            totals=lambda: self._progress.store_totals,
            may_spill=lambda held_bytes: held_bytes > 0,
        )
        # A script that starts its own cluster has whichever GPUs the machine has.
        has_gpus = Path("/dev/nvidiactl").exists()
        return [store, connection.probe() if connection else LocalProbe(gpus=has_gpus)]

    def prepare_workers(self) -> bool:
        return self._stage.fork_switch is not None

    def fresh_workers(self) -> contextlib.AbstractContextManager[None]:
        switch = self._stage.fork_switch
        return switch.off() if switch else contextlib.nullcontext()

    def at_home(self, file: str) -> str:
        return self._stage.at_home(file)

    def collector(self) -> Collector:
        self.is_profiling = True
        return self

    def take(self) -> Mapping[Sample, float]:
        taken = Counter[Sample]()
        for run in self._runs:
            taken.update(run.samples)
            run.samples.clear()
        return taken

    def close(self) -> None:
        self.is_profiling = False

    def deaths(self) -> Mapping[str, int]:
        total = Counter[str]()
        for run in self._runs:
            total.update(run.progress.deaths)
        return total

    def why_overdue(self) -> str:
        processes = whereabouts.ask_all(self._progress.nodes) if self._progress.nodes else []
        text = hangs.progress(processes) + hangs.places(processes)
        if place := self._progress.place:
            text += f"\nThe script was at {place[0]}:{place[1]}."
        return text
