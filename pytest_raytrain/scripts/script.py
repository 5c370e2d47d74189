"""Running a script as `__main__` in this process, on the test's cluster."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pytest_raytrain.cluster.connection import ClusterConnection
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.project import is_own
from pytest_raytrain.process.unwinding import cut_short, until_cut_short
from pytest_raytrain.ray_compat.connecting import staying_connected
from pytest_raytrain.ray_compat.exit_handlers import (
    own_exit_handlers,
    signal_handlers_in_any_thread,
)
from pytest_raytrain.ray_compat.file_changes import hearing_file_changes
from pytest_raytrain.ray_compat.train import FITS
from pytest_raytrain.scripts.targets import Target
from pytest_raytrain.scripts.undo_log import UndoLog
from pytest_raytrain.train.checkpoints import Place
from pytest_raytrain.train.wrapping import wrapped


@dataclass(frozen=True)
class ScriptHost:
    """What a test gives its script."""

    connection: ClusterConnection
    checkpoints: Callable[[], Place]
    root: Path
    timeout_s: float
    give_up: Callable[[str], None]
    scratch: Sequence[Path]
    """The folders in which the script's changes stay: pytest's temporary one, and Ray's."""
    earlier_kind: Callable[[], str | None]
    """The kind of the measurement that this one will be compared with, if there is one."""


class Script:
    def __init__(
        self,
        target: Target,
        args: str | Iterable[object],
        host: ScriptHost,
        undo_log: UndoLog,
    ) -> None:
        self.target, self.host, self._undo_log = target, host, undo_log
        self._args = shlex.split(args) if isinstance(args, str) else [str(one) for one in args]

    def run(self, on_fit: Callable[[Any], object], *, connects: bool = False) -> bool:
        """Whether it came to a fit. `on_fit` then has the trainer, and the script goes no further.

        If it `connects`, the test's Ray job is replaced by one with the script's folder on its
        path, and with the script's runtime_env and variables.
        """
        reached_fit = is_in_on_fit = False
        failures: list[BaseException] = []
        variables = dict(os.environ)

        def on_init(runtime_env: Mapping[str, Any]) -> None:
            own = {name: one for name, one in os.environ.items() if variables.get(name) != one}
            if connects and (own or runtime_env):
                own |= runtime_env.get("env_vars") or {}
                self.host.connection.reconnect({**runtime_env, "env_vars": own})

        def fit(plain: Any, trainer: Any) -> Any:
            nonlocal reached_fit, is_in_on_fit
            if is_in_on_fit:
                return plain(trainer)
            if not reached_fit:
                reached_fit = is_in_on_fit = True
                try:
                    on_fit(wrapped(trainer, partial(_logging_changes, self._undo_log)))
                except BaseException as error:  # The script is not to swallow Ctrl-C either.
                    failures.append(error)
                is_in_on_fit = False
            cut_short()

        with self._as_main():
            if connects:
                self.host.connection.reconnect({})
                variables = dict(os.environ)
            try:
                with (
                    staying_connected(on_init),
                    FITS.around("fit", fit),
                    hearing_file_changes(self._undo_log),
                    own_exit_handlers(),
                    signal_handlers_in_any_thread(),
                    until_cut_short(),
                ):
                    self.target.run_as_main()
            except SystemExit as ending:
                if ending.code:
                    raise RaytrainError(
                        f"{self.target.name} exited with {ending.code!r}, given the arguments "
                        f"{self._args}. What it printed is in the captured output."
                    ) from None
        if failures:
            raise failures[0]
        return reached_fit

    @contextlib.contextmanager
    def _as_main(self) -> Iterator[None]:
        """Each run finds the process as the first did, and imports the modules beside it anew."""
        argv, folders, variables = sys.argv, list(sys.path), dict(os.environ)
        modules, folder = set(sys.modules), self.target.folder
        sys.argv = [str(self.target.file or self.target.name), *self._args]
        sys.path.insert(0, str(folder))
        try:
            with contextlib.chdir(Path.cwd()):
                yield
        finally:
            sys.argv, sys.path[:] = argv, folders
            for name in os.environ.keys() - variables.keys():
                del os.environ[name]
            os.environ.update(variables)
            for name in sys.modules.keys() - modules:
                if _is_beside(name, folder) and name.partition(".")[0] not in modules:
                    del sys.modules[name]


def _logging_changes(undo_log: UndoLog, train_fn: Callable[[], Any]) -> Any:
    """In a train worker. One on another machine has neither the log nor the driver's files."""
    if not undo_log.folder.exists():
        return train_fn()
    with hearing_file_changes(undo_log):
        return train_fn()


def _is_beside(module: str, folder: Path) -> bool:
    file = getattr(sys.modules[module], "__dict__", {}).get("__file__")
    return isinstance(file, str) and file.endswith(".py") and is_own(Path(file).resolve(), folder)
