"""A server in a private folder, under a supervisor."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.tree import ProcessTree

T = TypeVar("T")

_START_TIMEOUT_S = 120
# Ray adds about 70 characters to the folder for its sockets, whose paths end at 107.
_LONGEST_FOLDER = 34
_PREFIX, _RANDOM_PART = "raytrain-", len("/12345678")
# A side that may not write in /tmp is told by this variable where to put its services.
PARENT_VARIABLE = "RAYTRAIN_SERVICES"


def python_module(name: str, *args: str) -> list[str]:
    """Returns a command that runs the module, without the working directory on its path."""
    return [sys.executable, "-P", "-m", name, *args]


def supervised(command: Sequence[str], folders: Sequence[Path], grace_s: float = 0) -> list[str]:
    """Returns a command that ends with all its processes on SIGTERM, or when this process dies.

    It gets `grace_s` to end by itself. If this process has died, the folders are then removed.
    The first of them is the command's own.
    """
    # It runs as a script, since the command's PYTHONPATH may hold another copy of this package.
    script = Path(__file__).with_name("supervisor.py")
    return [
        sys.executable,
        "-P",
        str(script),
        str(os.getpid()),
        json.dumps(list(map(str, folders))),
        str(grace_s),
        *command,
    ]


class Service:
    """Its processes and its folder end with `stop`, or with this process, however that ends."""

    def __init__(
        self, name: str, *, holds_services: bool = False, parent: Path | None = None
    ) -> None:
        """`parent` is the folder of another service, which `holds_services`."""
        self.name = name
        place, prefix = tempfile.gettempdir(), _PREFIX
        added = len(prefix) + (2 if holds_services else 1) * _RANDOM_PART
        if len(os.fsencode(place)) + added > _LONGEST_FOLDER:
            place = "/tmp"
        if assigned := os.environ.get(PARENT_VARIABLE):
            place, prefix = assigned, ""
        if parent:
            place, prefix = str(parent), ""
        self.folder = Path(tempfile.mkdtemp(prefix=prefix, dir=place))
        self._log = self.folder / "service.log"
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._tree: ProcessTree | None = None

    def start(
        self, command: Sequence[str], env: Mapping[str, str], directory: Path | None = None
    ) -> None:
        with self._stopping_on_error(), self._log.open("wb") as log:
            self._supervisor = subprocess.Popen(
                supervised(command, [self.folder]),
                cwd=directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def wait_until(self, ready: Callable[[], T | None]) -> T:
        """Returns the first answer of `ready` that is not None."""
        deadline = monotonic() + _START_TIMEOUT_S
        with self._stopping_on_error():
            while (answer := ready()) is None:
                if failure := self.failure():
                    raise RaytrainError(failure)
                if monotonic() > deadline:
                    raise RaytrainError(self._with_log(f"did not start in {_START_TIMEOUT_S} s"))
                time.sleep(0.05)
        return answer

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def failure(self) -> str | None:
        """Returns why the service is no longer running, or None while it is."""
        if self._supervisor is not None and self._supervisor.poll() is None:
            return None
        return self._with_log("stopped unexpectedly")

    def cpu_seconds(self) -> float | None:
        """Returns the CPU time that its processes have used, or None once they have gone."""
        assert self._supervisor
        self._tree = self._tree or ProcessTree([self._supervisor.pid])
        self._tree.refresh()
        try:
            used = [sum(process.cpu_times()[:2]) for process in self._tree.members.values()]
            return sum(used) if used else None
        except psutil.Error:
            return None

    @contextlib.contextmanager
    def pausing(self) -> Iterator[Callable[[bool], None]]:
        """Yields a switch that suspends and resumes its processes. They resume after the block."""
        assert self._supervisor
        processes = psutil.Process(self._supervisor.pid).children(recursive=True)

        def pause(paused: bool) -> None:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

        try:
            yield pause
        finally:
            pause(paused=False)

    def stop(self) -> None:
        if self._supervisor is not None:
            self._supervisor.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._supervisor.wait(30)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _with_log(self, what: str) -> str:
        lines = self._log.read_text(errors="replace").splitlines() if self._log.exists() else []
        if not lines:
            return f"{self.name} {what}."
        return "\n  ".join([f"{self.name} {what}. Its log ends:", *lines[-15:]])


def folder_keeper(contents: str, env: Mapping[str, str]) -> Service:
    """Starts an idle service, whose folder is removed even if this process is killed."""
    keeper = Service(f"The keeper of {contents}", holds_services=True)
    keeper.start(["sleep", "infinity"], env)
    return keeper
