"""Recording each test's inputs. It begins before the first conftest, which may read a file."""

import contextlib
from collections.abc import Generator, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import Installed
from pytest_raytrain.inputs.project import Project
from pytest_raytrain.inputs.recorder import Recorder
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.selection import is_measured
from pytest_raytrain.plugin.stash import NODE_WATCH, WHY_NO_INPUTS

if TYPE_CHECKING:
    from pytest_raytrain.inputs.current import CurrentInputs

_NAME = "raytrain-inputs"


def start_recording(config: pytest.Config) -> None:
    try:
        hooks = InputHooks(config, Recorder(config.rootpath, partial(read_project, config)))
    except RaytrainError as error:
        config.stash[WHY_NO_INPUTS] = str(error)
    except OSError as error:
        config.stash[WHY_NO_INPUTS] = f"inotify is at its limit or missing ({error.strerror})"
    else:
        config.pluginmanager.register(hooks, _NAME)
        config.add_cleanup(hooks.stop)


def read_project(config: pytest.Config) -> Project:
    settings = config.stash[SETTINGS]
    return Project(settings.root, settings.unrelated, settings.reports, settings.baselines)


def run_provenance(config: pytest.Config) -> dict[str, object]:
    from pytest_raytrain.results.provenance import provenance

    settings = config.stash[SETTINGS]
    return provenance(settings.root, (settings.baselines, *settings.reports))


def recording(config: pytest.Config) -> "InputHooks | None":
    hooks: InputHooks | None = config.pluginmanager.get_plugin(_NAME)
    return hooks


def current_inputs(item: pytest.Item) -> "CurrentInputs":
    """Returns the inputs that the test has reached so far, or raises InputsUnknown."""
    from pytest_raytrain.inputs.current import InputsUnknown

    if (hooks := recording(item.config)) is None:
        reason = item.config.stash.get(WHY_NO_INPUTS, "a conftest was imported before the plugin")
        raise InputsUnknown(reason)
    try:
        inputs = hooks.of(item)
        with unrecorded(item.config):
            assert inputs.recorded
    except RaytrainError as error:
        raise InputsUnknown(str(error)) from error
    except OSError as error:
        raise InputsUnknown(f"a file could not be read ({error.strerror})") from error
    return inputs


def unrecorded(config: pytest.Config) -> contextlib.AbstractContextManager[None]:
    """Stops recording for the plugin's own work, which belongs to no test."""
    hooks = recording(config)
    return hooks.recorder.recording(on=False) if hooks else contextlib.nullcontext()


@contextlib.contextmanager
def watching_nodes(item: pytest.Item) -> Iterator[None]:
    """Begins to watch an attached cluster's nodes once the block has connected the test to it."""
    hooks = recording(item.config)
    if not (hooks and is_measured(item) and item.config.stash[SETTINGS].address):
        yield
        return
    from pytest_raytrain.cluster.attached.node_watch import NodeWatch

    # Ray reads every module that it sends to the nodes, whether or not a worker imports it.
    with hooks.recorder.recording(on=False):
        yield
        # Without the project the inputs are unknown, which is reported with the test.
        with contextlib.suppress(RaytrainError, OSError):
            item.stash[NODE_WATCH] = NodeWatch(hooks.recorder.project)


class InputHooks:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self.recorder = config, recorder
        # This is no property, as pytest 8 reads each of those when it registers a plugin.
        self._installed = cache(lambda: Installed(recorder.project))

    def stop(self) -> None:
        if self._config.pluginmanager.is_registered(self):
            self._config.pluginmanager.unregister(self)
            self.recorder.close()

    def of(self, item: pytest.Item) -> "CurrentInputs":
        """Returns the inputs so far. Before the test's setup, those are what its imports reach."""
        from pytest_raytrain.inputs.current import CurrentInputs

        recorder, on_nodes = self.recorder, None
        if node_watch := item.stash.get(NODE_WATCH, None):
            opened, on_nodes = node_watch.take()
            recorder.note(opened)
        with recorder.recording(on=False):
            reach = recorder.reach(self._imported_for(item), self._installed().sources)
            if reach.outside_modules:
                self._check_for_other_checkouts()
        return CurrentInputs(recorder.project, self._installed(), reach, on_nodes)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        outcome = yield
        # Between two tests, whatever opens a file is another program, or another worker of xdist.
        self.recorder.switch(on=False)
        if not any(map(is_measured, session.items)):
            self.stop()
        return outcome

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        path = collector.path.resolve()
        files = [path / "conftest.py", path / "__init__.py"] if path.is_dir() else [path]
        self.recorder.collected.update(files)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if is_measured(item):
            self._prepare_to_measure()
        self.recorder.begin_test()
        with self.recorder.recording(on=True):
            return (yield)

    def _prepare_to_measure(self) -> None:
        """Reads the project before the test's own work, since git looks at every file for that."""
        run_provenance(self._config)
        # An error comes again when the test's inputs are asked for, and is reported then.
        with contextlib.suppress(RaytrainError, OSError):
            assert self.recorder.project
        self.recorder.watch_new_bytecode()

    def _imported_for(self, item: pytest.Item) -> set[Path]:
        """Returns its file, the packages that it lies in, its conftests, plugins and ini file."""
        file, project = item.path.resolve(), self.recorder.project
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
        return {file} | (shared & (project.files | project.untracked_data))

    def _check_for_other_checkouts(self) -> None:
        from pytest_raytrain.compare.trees.imports import other_checkouts
        from pytest_raytrain.compare.trees.repository import Repository

        project = self.recorder.project
        if project.in_git and (others := other_checkouts(Repository(project.top))):
            raise RaytrainError(f"the environment imports from another checkout, {others[0].name}")
