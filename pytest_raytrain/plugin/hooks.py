"""The hooks that every run has. They hand over to heavier code once one of our tests turns up."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_raytrain.plugin.options import Settings
from pytest_raytrain.plugin.selection import is_measured
from pytest_raytrain.plugin.stash import HELD, KEEP_UNFINISHED, WORKERS_FOLDER

if TYPE_CHECKING:
    from pytest_raytrain.model.result import Result
    from pytest_raytrain.plugin.output.reporting_hooks import ReportingHooks

_SERVICES = frozenset({"_raytrain_pool", "_raytrain_store"})


class Hooks:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._is_worker = hasattr(config, "workerinput")
        self._results: ReportingHooks | None = None
        self._lock_folder: Path | None = None
        self._images: str | None = None
        config.stash[KEEP_UNFINISHED] = self._keep_unfinished

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._is_worker:
            return
        settings = self._settings
        reports = {"json": settings.json, "markdown": settings.markdown, "html": settings.html}
        for name, path in reports.items():
            if path:
                _check_writable(f"--raytrain-{name}", path, folder=False)
        if settings.save or settings.extend:
            _check_writable("--raytrain-baselines", settings.baselines, folder=True)
        if settings.storage and "://" not in settings.storage:
            _check_writable("--raytrain-storage", Path(settings.storage), folder=True)
        if settings.images and "://" not in settings.images and not Path(settings.images).exists():
            raise pytest.UsageError(f"--raytrain-images: {settings.images} does not exist.")
        if settings.cluster == "gpu" and not settings.address:
            from pytest_raytrain.cluster.shape import cuda_devices, why_no_cuda

            if not cuda_devices():
                raise pytest.UsageError(
                    f"--gpu needs a GPU, and {why_no_cuda()}. To run without one, use --mock-gpu."
                )
        # With these options, a run that measures nothing must say so.
        must_write = any(reports.values()) or settings.save or settings.extend
        must_compare = "new" in settings.fail_on or settings.against or settings.against_python
        if (
            must_write
            or must_compare
            or settings.accept
            or settings.rank
            or settings.explain
            or settings.counts
        ):
            self._collect_results()

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if marker := metafunc.definition.get_closest_marker("raytrain_suite"):
            from pytest_raytrain.plugin.suites import parametrize

            parametrize(metafunc, marker)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        # This precedes deselection, so -k changes neither which keys clash nor which tests exist.
        collected = list(items)
        yield
        measured = [item for item in collected if is_measured(item)]
        wanted = any(
            is_measured(item) or not _SERVICES.isdisjoint(getattr(item, "fixturenames", ()))
            for item in items
        )
        if any(map(is_measured, items)) and not self._is_worker:
            self._expect_results()
        if self._settings.affected and not self._settings.is_side:
            from pytest_raytrain.plugin.gating.affected import skip_unaffected

            skip_unaffected(items)
        if listing := self._config.option.raytrain_list_stale:
            from pytest_raytrain.plugin.gating.stale_baselines import stale_baselines

            Path(listing).write_text(json.dumps(stale_baselines(session, collected, len(items))))
        if wanted or self._config.option.raytrain_set:
            from pytest_raytrain.plugin.runtest_hooks import RuntestHooks

            hooks = RuntestHooks(session, collected, measured, items)
            self._config.pluginmanager.register(hooks, "raytrain-runtest")

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        """Only the workers know whether a test is measured. If so, they have made this folder."""
        if self._lock_folder and self._lock_folder.exists():
            self._expect_results()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Takes over the reports that an xdist worker held back for a comparison."""
        config = self._config
        deserialise = partial(config.hook.pytest_report_from_serializable, config=config)
        for sent in getattr(node, "workeroutput", {}).pop("raytrain_held", ()):
            reports = [deserialise(data=data) for data in sent]
            for report in reports:
                report.node = node  # JUnit files it with the report of the test's setup by this.
            config.stash.setdefault(HELD, []).append(reports)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """When the loop ends, every fixture has been torn down, in xdist's workers too."""
        cut_short = True
        try:
            outcome = yield
            cut_short = False
            return outcome
        finally:
            if HELD in self._config.stash:
                from pytest_raytrain.plugin.comparing.comparisons import compare_held

                compare_held(session, cut_short=cut_short)
            is_stopped = cut_short or session.shouldstop or session.shouldfail
            if self._settings.rank and self._results and not is_stopped:
                from pytest_raytrain.plugin.comparing.comparisons import rank_cases

                self._results.update(rank_cases(self._config, self._results.so_far))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._images = getattr(report, "raytrain_images", self._images)
        if hasattr(report, "raytrain") and not self._is_worker:
            self._collect_results().add(report)
        elif self._results and report.when not in ("setup", "call", "teardown"):
            self._results.crashed = True  # xdist sends such a report when a worker has died.

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Names a folder for the workers' locks. Only a run that measures makes the folder."""
        if self._lock_folder is None:
            self._lock_folder = Path(tempfile.gettempdir()) / f"raytrain-{os.urandom(8).hex()}"
            self._config.add_cleanup(partial(shutil.rmtree, self._lock_folder, ignore_errors=True))
            self._config.stash[WORKERS_FOLDER] = self._lock_folder
        node.workerinput["raytrain_locks"] = str(self._lock_folder)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._images:
            terminalreporter.line(self._images)

    def _expect_results(self) -> None:
        if self._settings.release:
            _check_writable("TEST_OUTPUT_JSON", self._settings.release, folder=False)
            self._collect_results().expect_results()

    def _keep_unfinished(self, nodeid: str, make_result: Callable[[], Result]) -> None:
        self._collect_results().keep_unfinished(nodeid, make_result)

    def _collect_results(self) -> ReportingHooks:
        if self._results is None:
            from pytest_raytrain.plugin.input_hooks import unrecorded

            with unrecorded(self._config):
                from pytest_raytrain.plugin.output.reporting_hooks import ReportingHooks
            self._results = ReportingHooks(self._config)
            self._config.pluginmanager.register(self._results, "raytrain-results")
        return self._results


def _check_writable(option: str, path: Path, *, folder: bool) -> None:
    """Fails now if the path cannot be written, and not after an hour of measuring."""
    existing = next(part for part in (path, *path.parents) if os.path.lexists(part))
    if existing == path and not folder:
        if path.exists() and not path.is_file():
            raise pytest.UsageError(f"{option}: {path} is not an ordinary file.")
        existing = path.parent
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise pytest.UsageError(
            f"{option}: cannot write {path}, as {existing} is no writable folder."
        )
