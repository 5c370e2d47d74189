"""A side as a pytest process: its start, its socket and its suspension."""

import contextlib
import os
import re
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path

from pytest_raytrain.compare import protocol
from pytest_raytrain.compare.side import Mode, NotTogetherError
from pytest_raytrain.compare.suspension import Suspension, start_clock
from pytest_raytrain.compare.trees.todays_files import TodaysFiles, TodaysWatch
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments.gpu_use import GpuUse
from pytest_raytrain.measure.machine import memory_available, memory_limit
from pytest_raytrain.model.findings import Apart
from pytest_raytrain.process import confinement, pauses, server_guard, service
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.peers import outside_peer
from pytest_raytrain.results.redaction import redacted, secret_variables

FOLDER_VARIABLE = "RAYTRAIN_SIDE_FOLDER"
_LOG_LINES = 25
_POLL_S, _TEARDOWN_S, _MESSAGE_S = 0.25, 30, 120
# Ray begins to kill workers when a twentieth of the memory is left.
_SPARE_MEMORY = 0.1
_REFUSED = "refused"


@dataclass(frozen=True)
class SideProcess:
    name: str
    python: Path
    env: Mapping[str, str]
    directory: Path
    arguments: Sequence[str]
    launch: protocol.Launch
    """Each start fills in its tests, and gives it a new folder inside this one's."""
    timeout_s: float
    writable: Sequence[Path] | None
    """Where it may write when it is confined. None for our side, which never is."""
    is_guarded: bool = False
    """Whether it may connect only to the servers that it starts."""
    todays_files: TodaysFiles | None = None
    """What it must not use of the working tree."""

    @contextlib.contextmanager
    def start(self, tests: Sequence[str], mode: Mode) -> Iterator["_Channel"]:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.launch.folder)))
            address = str(folder / "calls")
            listener = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
            start_clock(folder / "pauses")
            env = {
                **self.env,
                pauses.VARIABLE: str(folder / "pauses"),
                FOLDER_VARIABLE: str(folder),
                "PWD": str(self.directory),
                "PATH": f"{self.python.parent}{os.pathsep}{self.env.get('PATH', os.defpath)}",
            }
            command = [str(self.python), "-P", "-m", "pytest", f"--raytrain-side={address}"]
            command += self.arguments
            folders, is_attached = [folder], bool(self.launch.settings.get("address"))
            if is_confined := mode.confined and bool(confinement.landlock_version()):
                temporary = tempfile.TemporaryDirectory(prefix="side-", ignore_cleanup_errors=True)
                env["TMPDIR"] = stack.enter_context(temporary)
                folders.append(Path(env["TMPDIR"]))
                env.pop("PYTEST_DEBUG_TEMPROOT", None)  # It would put tmp_path somewhere else.
                env[service.PARENT_VARIABLE] = self.launch.folder
                if self.writable is not None:
                    own = [env["TMPDIR"], self.launch.folder, *confinement.usual_places()]
                    own += confinement.folders_of_ray() if is_attached else []
                    command = confinement.confined(command, [*own, *self.writable, *mode.writable])
            command = service.supervised(command, folders, _TEARDOWN_S)
            if self.is_guarded:
                command = server_guard.guarded(command, folder / _REFUSED, Path(self.launch.folder))
            watch = None
            if self.todays_files:
                watch = stack.enter_context(contextlib.closing(TodaysWatch(self.todays_files)))
            with (folder / "log").open("wb") as log:
                supervisor = subprocess.Popen(
                    command,
                    cwd=self.directory,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is to reach it once, from us.
                )
            asked = {"tests": list(tests), "folder": str(folder), "watch_writes": mode.watch_writes}
            # An attached cluster's workers go on whatever becomes of the driver.
            asked["whole_turns"] = is_attached and not mode.alone
            channel = _Channel(
                self.name, supervisor, listener, self.launch.model_copy(update=asked), watch
            )
            channel.is_alone, channel.suspends = mode.alone, not (mode.alone or is_attached)
            channel.has_own_files = is_confined and not self.writable
            channel.runs_by_itself = bool(self.todays_files and self.todays_files.must_run_alone)
            yield stack.enter_context(contextlib.closing(channel))


class _Channel:
    def __init__(
        self,
        name: str,
        supervisor: "subprocess.Popen[bytes]",
        listener: socket.socket,
        launch: protocol.Launch,
        watch: TodaysWatch | None,
    ) -> None:
        self.runs_by_itself, self._watch = False, watch
        self.is_alone, self.suspends, self.has_own_files = False, True, False
        self._name, self._supervisor, self._listener = name, supervisor, listener
        self._launch, self._folder = launch, Path(launch.folder)
        self._suspension = Suspension(supervisor.pid, self._folder / "pauses")
        self._connection: Connection | None = None
        self._memory_checked = 0.0

    @property
    def processes(self) -> int:
        return len(self._suspension.pids)

    def send(self, call: protocol.Call) -> None:
        assert self._connection
        with contextlib.suppress(OSError):  # The next `receive` tells of its death.
            self._connection.send_bytes(call.model_dump_json().encode())

    def receive(self, seconds: float) -> protocol.Message | None:
        message = self._receive(seconds)
        # Whatever the side made of the refusal, it is no longer doing the test's work.
        if (self._folder / _REFUSED).is_symlink():
            server = str((self._folder / _REFUSED).readlink())
            return protocol.Died(status=None, log="", server=server)
        return message

    def _receive(self, seconds: float) -> protocol.Message | None:
        self._check_memory()
        if wait([self._connection or self._listener], min(seconds, _POLL_S)):
            try:
                if self._connection:
                    return protocol.MESSAGES.validate_json(self._connection.recv_bytes())
                self._greet()
            except (EOFError, OSError):
                self._end()
        if (status := self._supervisor.poll()) is None:
            return None
        return protocol.Died(status=status, log=self._end_of_log())

    @contextlib.contextmanager
    def running(self, *, beside_another: bool = False) -> Iterator[None]:
        # Until it has connected, it has been running since its start.
        if self._watch and self._connection and not self.is_alone:
            self._watch.pass_over()
        if self.suspends:
            self._suspension.resume()
        yield
        if self.suspends:
            self._suspension.suspend()
        if self._watch and not beside_another:
            self._watch.blame_the_other_side()

    def uncompared(self) -> dict[str, str]:
        return self._watch.uncompared() if self._watch else {}

    def gpu_fullness(self) -> float:
        gpus = GpuUse()
        gpus.find_ours(self._suspension.pids)
        return gpus.fullest_share()

    def outside_peer(self) -> str | None:
        assert self._connection
        return outside_peer(self._suspension.pids, os.fstat(self._connection.fileno()).st_ino)

    def dismiss(self) -> None:
        self._suspension.resume()
        self._supervisor.terminate()

    def close(self) -> None:
        self._suspension.resume()
        self._end(wait_s=0)
        if self._connection:
            self._connection.close()
        self._suspension.end_leftovers()

    def _greet(self) -> None:
        accepted = self._listener.accept()[0]
        # This ends the wait for the rest of a message from a side that froze while sending it.
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _MESSAGE_S, 0))
        self._connection = Connection(accepted.detach())
        if protocol.Hello.model_validate_json(self._connection.recv_bytes()) != protocol.Hello():
            raise RaytrainError(
                f"{self._name} has another release of pytest-raytrain, which cannot be compared "
                "with this one. Install this release there."
            )
        self.send(self._launch)

    def _end(self, wait_s: float = _TEARDOWN_S) -> None:
        """The supervisor gives pytest time to tear down, and then ends all that it started."""
        for stop, seconds in ((self._supervisor.terminate, wait_s), (self._supervisor.kill, 60)):
            try:
                self._supervisor.wait(seconds)
            except subprocess.TimeoutExpired:
                stop()
        self._supervisor.wait()

    def _check_memory(self) -> None:
        if not self.is_alone and monotonic() - self._memory_checked >= _POLL_S:
            self._memory_checked = monotonic()
            if memory_available() < _SPARE_MEMORY * memory_limit():
                raise NotTogetherError(Apart("memory"))

    def _end_of_log(self) -> str:
        """It leaves out the stacks of all threads, which follow the reason for a crash."""
        text = (self._folder / "log").read_text(errors="replace")
        text = redacted(text, secret_variables(os.environ))
        lines = re.split(r"(?m)^(?:Current t|T)hread 0x", text)[0].strip().splitlines()
        return "\n".join(f"  {line}" for line in lines[-_LOG_LINES:])
