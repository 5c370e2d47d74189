"""Recording each test's inputs. It begins before the first conftest, which may read a file."""

import contextlib
from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import Installed
from pytest_raytrain.inputs.recorder import Period, Recorder, TestParts
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.selection import is_measured
from pytest_raytrain.plugin.stash import NODE_WATCH, WHY_NO_INPUTS

if TYPE_CHECKING:
    from pytest_raytrain.inputs.current import CurrentInputs

_NAME = "raytrain-inputs"


def start_recording(config: pytest.Config) -> None:
    try:
        hooks = InputHooks(config, Recorder(config.rootpath))
    except RaytrainError as error:
        config.stash[WHY_NO_INPUTS] = str(error)
    except OSError as error:
        config.stash[WHY_NO_INPUTS] = f"inotify is at its limit or missing ({error.strerror})"
    else:
        config.pluginmanager.register(hooks, _NAME)
        config.add_cleanup(hooks.stop)


def recording(config: pytest.Config) -> "InputHooks | None":
    hooks: InputHooks | None = config.pluginmanager.get_plugin(_NAME)
    return hooks


def unrecorded(config: pytest.Config) -> contextlib.AbstractContextManager[None]:
    """For the plugin's own work, which is no test's."""
    hooks = recording(config)
    return hooks.recorder.during(None) if hooks else contextlib.nullcontext()


@contextlib.contextmanager
def watching_nodes(item: pytest.Item) -> Iterator[None]:
    """Around the test's connection to its cluster."""
    hooks = recording(item.config)
    if not (hooks and is_measured(item) and item.config.stash[SETTINGS].address):
        yield
        return
    from pytest_raytrain.cluster.node_watch import NodeWatch

    # Ray reads every module that it sends to the nodes, whether or not a worker imports it.
    with hooks.recorder.during(None):
        yield
        item.stash[NODE_WATCH] = NodeWatch(hooks.recorder.project)


class InputHooks:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self.recorder = config, recorder
        self._is_measuring = False

    def stop(self) -> None:
        if self._config.pluginmanager.is_registered(self):
            self._config.pluginmanager.unregister(self)
            self.recorder.close()

    @cached_property
    def installed(self) -> Installed:
        return Installed(self.recorder.sites, self.recorder.project)

    def of(self, item: pytest.Item) -> "CurrentInputs":
        """So far, which before its setup is what its imports reach. It may raise RaytrainError."""
        from pytest_raytrain.inputs.current import CurrentInputs

        recorder, parts, nodes = self.recorder, self._parts(item), None
        if node_watch := item.stash.get(NODE_WATCH, None):
            opened, nodes = node_watch.take()
            recorder.credit(opened)
        with recorder.during(None):
            whole = recorder.whole_reach(parts)
            if sources := self.installed.sources(whole.modules | whole.named):
                whole = recorder.whole_reach(parts, sources)
            if not all(map(self.installed.has_distribution, whole.named)):
                self._check_for_other_checkouts()
            # The workers of xdist all collect at once, and the watch cannot tell them apart.
            own = recorder.own_reach(parts, with_imports=not hasattr(self._config, "workerinput"))
        root = self._config.stash[SETTINGS].root.resolve()
        project, written = recorder.project, recorder.written
        return CurrentInputs(project, self.installed, root, whole, own, written, nodes)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        settings = self._config.stash[SETTINGS]
        self.recorder.project.leave_out([settings.baselines, *settings.reports])
        self.recorder.end_start()
        outcome = yield
        if not any(map(is_measured, session.items)):
            self.stop()
        return outcome

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        # Collecting a folder imports its conftest.
        path = collector.path / "conftest.py" if collector.path.is_dir() else collector.path
        with self.recorder.during(Period(path.resolve())):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._is_measuring = is_measured(item)
        if self._is_measuring:
            from pytest_raytrain.plugin.conditions import run_provenance

            run_provenance(self._config)  # Git looks at every file for it, so it is read first.
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.recorder.during(Period(item.path.resolve(), item.nodeid)))
            if self._is_measuring:
                self.recorder.renew()
                stack.enter_context(self.recorder.watch.draining())
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        with self.recorder.during(Period(name=fixturedef.argname)):
            outcome = yield
        if self._is_measuring and fixturedef.scope != "function":
            self.recorder.renew()
        return outcome

    def _parts(self, item: pytest.Item) -> TestParts:
        file = item.path.resolve()
        shared = {self._config.inipath.resolve()} if self._config.inipath else set()
        for folder in file.parents:
            if not (folder / "__init__.py").exists():
                break
            shared.add(folder / "__init__.py")
        for plugin in self._config.pluginmanager.get_plugins():
            if isinstance(name := getattr(plugin, "__dict__", {}).get("__file__"), str):
                path = Path(name).resolve()
                if path.name != "conftest.py" or path.parent in file.parents:
                    shared.add(path)
        shared &= self.recorder.project.files
        return TestParts(Period(file, item.nodeid), shared, getattr(item, "fixturenames", ()))

    def _check_for_other_checkouts(self) -> None:
        from pytest_raytrain.compare.trees.imports import other_checkouts
        from pytest_raytrain.compare.trees.repository import Repository

        project = self.recorder.project
        if project.in_git and (others := other_checkouts(Repository(project.top))):
            raise RaytrainError(f"the environment imports from another checkout, {others[0].name}")
