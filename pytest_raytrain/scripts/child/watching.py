"""Sets up everything that watches the script, and reports its progress from a thread."""

import contextlib
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pytest_raytrain.measure.instruments.profiler import Collector
from pytest_raytrain.measure.jobs import block_counter, counting_drawn_rows
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting
from pytest_raytrain.ray_compat.datasets.lines import noting_lines
from pytest_raytrain.ray_compat.datasets.observer import listening
from pytest_raytrain.ray_compat.datasets.sightings import Sightings
from pytest_raytrain.ray_compat.datasets.timings import timing_datasets
from pytest_raytrain.scripts.child.fits import Fits
from pytest_raytrain.scripts.child.line import Line
from pytest_raytrain.scripts.child.main_thread import MainThread
from pytest_raytrain.scripts.child.steady import SteadyWrites
from pytest_raytrain.scripts.messages import Progress, Refused

if TYPE_CHECKING:
    from pytest_raytrain.cluster.connection import ClusterConnection
    from pytest_raytrain.scripts.child.connecting import Connecting

_log = logging.getLogger(__name__)
_TRAINERS = "ray.train.v2.api.data_parallel_trainer"
# A report is made this often, unless that would take more than this share of a core.
_REPORTING_S, _SHARE_OF_TIME = 0.5, 0.02
# Ray asks every worker for its objects, and lists every worker that it ever had for the deaths.
_ASKING_THE_CLUSTER_S = 3


class Watching:
    def __init__(self, line: Line) -> None:
        self._line, self._launch, self._starting_env = line, line.launch, dict(os.environ)
        self._began, self._main_thread = monotonic(), MainThread()
        self._sightings = Sightings(most_tasks=line.launch.tasks_to_count)
        self._fits = Fits(line, self._connect, self._report_in_full)
        self._steady = SteadyWrites(line) if line.launch.cutting != "never" else None
        self.connecting: Connecting | None = None
        self._connection: ClusterConnection | None = None
        self._collector: Collector | None = None
        self._of_the_cluster, self._asked_at = Progress(), 0.0
        """What was last read of the cluster stays true once the script has left it."""
        self._reported: dict[str, Sighting] = {}
        self._has_ended = threading.Event()
        self._reporting = threading.RLock()
        """A report holds this lock, so that the script cannot leave Ray in the midst of one."""

    @contextlib.contextmanager
    def script(self) -> Iterator[None]:
        """The hooks stay until the process ends, since the script's exit handlers may write."""
        self._hooks = hooks = contextlib.ExitStack()
        hooks.enter_context(listening(self._sightings))
        hooks.enter_context(noting_lines())
        self._timings = hooks.enter_context(timing_datasets())
        self._drawn = hooks.enter_context(counting_drawn_rows())
        hooks.enter_context(once_imported("ray", self._hook_connecting))
        hooks.enter_context(once_imported(_TRAINERS, self._fits.hooked))
        threading.Thread(target=self._keep_reporting, name="raytrain-progress", daemon=True).start()
        with self._steady.following() if self._steady else contextlib.nullcontext():
            try:
                yield
            finally:
                self._fits.stop_measuring()
                with self._reporting:
                    self._has_ended.set()
                    self._report_in_full()
                    self._stop_sampling()

    def _hook_connecting(self) -> contextlib.AbstractContextManager[None]:
        from pytest_raytrain.scripts.child.connecting import Connecting

        self.connecting = Connecting(self._launch, self._starting_env, self._on_change)
        return self.connecting.hooked()

    def _connect(self) -> "ClusterConnection | None":
        if not sys.modules["ray"].is_initialized():
            sys.modules["ray"].init()
        return self._connection

    def _on_change(self, connection: "ClusterConnection | None") -> None:
        from pytest_raytrain.cluster.worker_stacks import nodes_here_and_elsewhere, socket_name

        with self._reporting:
            if connection is None:
                self._report_in_full()
                self._stop_sampling()
                self._connection = None
                return
            self._connection = connection
            nodes = [socket_name(node) for node in nodes_here_and_elsewhere()[0]]
            self._of_the_cluster = Progress(has_connected=True, nodes=nodes)
            if self._launch.is_profiled:
                self._collector = connection.collector()
            if self._launch.count:
                self._sightings.count_written = block_counter(pickle.loads(self._launch.count))
            self._report_in_full()
        if self._steady:
            self._steady.connected()

    def _stop_sampling(self) -> None:
        if self._collector:
            self._collector.close()
        self._collector = None

    def _keep_reporting(self) -> None:
        wait_s = _REPORTING_S
        while not self._has_ended.wait(wait_s):
            with self._reporting:
                began = time.thread_time()
                if not self._has_ended.is_set():
                    self._report()
                wait_s = max(_REPORTING_S, (time.thread_time() - began) / _SHARE_OF_TIME)

    def _report_in_full(self) -> None:
        with self._reporting:
            self._asked_at = 0.0
            self._report()

    def _report(self) -> None:
        try:
            self._line.send(self._progress())
        except Exception:  # The script is not to suffer from a cluster that does not answer us.
            _log.debug("The progress could not be read", exc_info=True)

    def _progress(self) -> Progress:
        # The times are read together, since asking the cluster takes a while.
        now, imports_s, fit_s = monotonic(), self._main_thread.imports_s, self._fits.seconds
        connecting, drawn = self.connecting, self._drawn.in_whole_passes
        connecting_s = connecting.seconds if connecting else 0.0
        activity: Literal["importing", "starting Ray", "running"] = "running"
        if connecting and (began := connecting.began):
            activity, connecting_s = "starting Ray", connecting_s + now - began
        elif self._main_thread.is_importing:
            activity = "importing"
        sightings = self._sightings.here()
        if self._connection:
            sightings = sightings + self._sightings.elsewhere()
        changed = [seen for seen in sightings if self._reported.get(seen.id) is not seen]
        self._reported.update((seen.id, seen) for seen in changed)
        if self._connection:
            self._ask_the_cluster(self._connection)
        return replace(
            self._of_the_cluster,
            seconds=now - self._began,
            imports_s=imports_s,
            connecting_s=connecting_s,
            fit_s=fit_s,
            activity=activity,
            place=self._main_thread.place,
            has_own_cluster_instead=bool(connecting and connecting.has_own_cluster_instead),
            may_train="ray.train" in sys.modules,
            sightings=changed,
            drawn_rows=None if 0 in drawn else sum(rows * times for rows, times in drawn.items()),
            samples=dict(self._collector.take()) if self._collector else {},
        )

    def _ask_the_cluster(self, connection: "ClusterConnection") -> None:
        from pytest_raytrain.cluster.connection import referenced_bytes
        from pytest_raytrain.ray_compat.core import store_totals

        known = replace(self._of_the_cluster, referenced_bytes=referenced_bytes())
        if monotonic() - self._asked_at >= _ASKING_THE_CLUSTER_S:
            known = replace(known, store_totals=store_totals(), deaths=dict(connection.deaths()))
            self._asked_at = monotonic()
        self._of_the_cluster = replace(known, stage_totals=self._timings.totals_of_a_call())
        if self._launch.writable and (trouble := connection.trouble()):
            self._line.send(Refused(trouble))
