"""A side as a pytest process: its start, its socket and its suspension."""

import contextlib
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.connection import Connection, wait
from pathlib import Path

from pytest_raytrain.compare import protocol
from pytest_raytrain.compare.invocation import Invocation
from pytest_raytrain.compare.suspension import Suspension, start_clock
from pytest_raytrain.compare.trees.checkout import Copy
from pytest_raytrain.compare.trees.todays_files import TodaysFiles, TodaysWatch
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments.gpu_use import GpuUse
from pytest_raytrain.measure.machine import memory_available, memory_limit
from pytest_raytrain.model.findings import Conflict
from pytest_raytrain.process import pauses, service
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.peers import outside_peer
from pytest_raytrain.report import comparing
from pytest_raytrain.results.redaction import redacted, secret_variables
from pytest_raytrain.sandbox import confinement, server_guard

FOLDER_VARIABLE = "RAYTRAIN_SIDE_FOLDER"
_LOG_LINES = 25
_POLL_S, _TEARDOWN_S, _MESSAGE_S = 0.25, 30, 120
# Ray begins to kill workers when a twentieth of the memory is left.
_SPARE_MEMORY = 0.1


@dataclass(frozen=True, kw_only=True)
class Mode:
    """How a side runs in one launch."""

    alone: bool = False
    confined: bool = False
    """A confined side has a temporary folder of its own, and the other side writes only there."""
    writable: Sequence[str] = ()
    """The other side may then also write in these places."""
    watch_writes: bool = False


@dataclass(frozen=True)
class Launcher:
    """Describes a side. By default it runs the working tree, with this Python and its packages."""

    invocation: Invocation
    folder: Path
    name: str = "the working tree"
    is_ours: bool = False
    copy: Copy | None = None
    python: Path | None = None
    packages: Sequence[Path] = ()
    """It imports from these folders before it looks in its environment."""
    todays_files: TodaysFiles | None = None
    unasked: bool = False
    """A side that the user did not ask for may connect only to the servers that it starts."""

    def start(
        self, tests: Sequence[str], mode: Mode, cleanup: contextlib.ExitStack
    ) -> "SideProcess":
        return SideProcess(self, tests, mode, cleanup)

    def working_tree(self) -> "Launcher":
        """Returns our side. It is guarded as this one is, so that connecting costs the same."""
        return Launcher(self.invocation, self.folder, is_ours=True, unasked=self.unasked)

    @property
    def advice(self) -> str:
        """Returns what the user can do if pytest or a test fails on this side."""
        if self.is_ours:
            return "Try it without comparing."
        return comparing.advice(
            is_copy=bool(self.copy), has_own_python=bool(self.python), unasked=self.unasked
        )

    @cached_property
    def env(self) -> dict[str, str]:
        python = self.python or Path(sys.executable)
        return self.invocation.environment_in(self.copy, python, self.packages)


class SideProcess:
    def __init__(
        self, launcher: Launcher, tests: Sequence[str], mode: Mode, cleanup: contextlib.ExitStack
    ) -> None:
        """Starts pytest, and leaves it to `cleanup` to end that and to remove its files."""
        invocation = launcher.invocation
        self._launcher, self._mode = launcher, mode
        self._is_confined = mode.confined and bool(confinement.landlock_version())
        # A file that both sides write could give each the other's data, and so hide a drop.
        if launcher.copy and not (mode.alone or self._is_confined):
            raise Conflict("unconfined")
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=launcher.folder)))
        # An attached cluster's workers go on whatever becomes of the driver.
        self.suspends = not (mode.alone or invocation.is_attached)
        self.has_own_files = self._is_confined and not invocation.writable
        tree = launcher.copy.tree if launcher.copy else invocation.top
        self._launch = protocol.Launch(
            tests=list(tests),
            paths=invocation.test_paths_in(tree),
            settings=dict(invocation.settings),
            root=str(invocation.path_in(tree, invocation.root)) if invocation.root else None,
            tree=str(tree),
            checkouts=list(map(str, invocation.checkouts)),
            folder=str(self._folder),
            watch_writes=mode.watch_writes,
            whole_turns=invocation.is_attached and not mode.alone,
        )
        address = str(self._folder / "calls")
        self._listener = cleanup.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        self._connection: Connection | None = None
        self._memory_checked_at = 0.0
        self._watch: TodaysWatch | None = None
        self._supervisor = self._start(tree, address, cleanup)
        self._suspension = Suspension(self._supervisor.pid, self._folder / "pauses")
        cleanup.callback(self._close)

    @property
    def process_count(self) -> int:
        return len(self._suspension.pids)

    def send(self, call: protocol.Call) -> None:
        assert self._connection
        with contextlib.suppress(OSError):  # The next `receive` tells of its death.
            self._connection.send_bytes(call.model_dump_json().encode())

    def receive(self, seconds: float) -> protocol.Message | None:
        """Returns None if no message came in that time."""
        self._check_memory()
        message = None
        if wait([self._connection or self._listener], min(seconds, _POLL_S)):
            try:
                if self._connection:
                    message = protocol.MESSAGES.validate_json(self._connection.recv_bytes())
                else:
                    self._greet()
            except (EOFError, OSError):
                self._end(wait_s=_TEARDOWN_S)
        if message is None and (status := self._supervisor.poll()) is not None:
            message = protocol.Died(status=status, log=self._end_of_log())
        # Whatever the side made of a refused connection, it is no longer doing the test's work.
        if (refusal := self._folder / "refused").is_symlink():
            return protocol.Died(status=None, log="", server=str(refusal.readlink()))
        return message

    @contextlib.contextmanager
    def running(self, *, beside_another: bool = False) -> Iterator[None]:
        """While another side is alive, this one is suspended outside of this block."""
        # Until it has connected, it has been running since its start.
        if self._watch and self._connection and not self._mode.alone:
            self._watch.pass_over()
        if self.suspends:
            self._suspension.resume()
        yield
        if self.suspends:
            self._suspension.suspend()
        if self._watch and not beside_another:
            self._watch.blame_the_other_side()

    def uncompared(self) -> dict[str, str]:
        """Returns the files of which it has used today's version so far, each with the reason."""
        return self._watch.uncompared() if self._watch else {}

    def gpu_fullness(self) -> float:
        """Returns the share of the memory that is in use on the fullest of its GPUs."""
        gpus = GpuUse()
        gpus.find_ours(self._suspension.pids)
        return gpus.fullest_share()

    def outside_peer(self) -> str | None:
        """Names a program that it is connected to, and that is not suspended with it."""
        assert self._connection
        return outside_peer(self._suspension.pids, os.fstat(self._connection.fileno()).st_ino)

    def dismiss(self) -> None:
        """Tells its processes to end, and does not wait for that."""
        self._suspension.resume()
        self._supervisor.terminate()

    def _start(
        self, tree: Path, address: str, cleanup: contextlib.ExitStack
    ) -> "subprocess.Popen[bytes]":
        launcher, invocation = self._launcher, self._launcher.invocation
        command = [str(launcher.python or sys.executable), "-P", "-m", "pytest"]
        command += [f"--raytrain-side={address}", *invocation.arguments_in(tree)]
        directory = invocation.path_in(tree, ".")
        directory.mkdir(parents=True, exist_ok=True)
        start_clock(self._folder / "pauses")
        env = launcher.env | {
            pauses.VARIABLE: str(self._folder / "pauses"),
            FOLDER_VARIABLE: str(self._folder),
            "PWD": str(directory),
        }
        own_folders = [self._folder]
        if self._is_confined:
            temporary = tempfile.TemporaryDirectory(prefix="side-", ignore_cleanup_errors=True)
            env["TMPDIR"] = cleanup.enter_context(temporary)
            own_folders.append(Path(env["TMPDIR"]))
            env.pop("PYTEST_DEBUG_TEMPROOT", None)  # It would put tmp_path somewhere else.
            env[service.PARENT_VARIABLE] = str(launcher.folder)
        if self._is_confined and not launcher.is_ours:
            allowed: list[Path | str] = [env["TMPDIR"], launcher.folder, *invocation.writable]
            allowed += [*self._mode.writable, *confinement.usual_places()]
            if invocation.is_attached:
                allowed += confinement.folders_of_ray()
            command = confinement.confined(command, allowed)
        command = service.supervised(command, own_folders, _TEARDOWN_S)
        if launcher.unasked:
            command = server_guard.guarded(command, self._folder / "refused", launcher.folder)
        if launcher.todays_files:
            self._watch = TodaysWatch(launcher.todays_files)
            cleanup.callback(self._watch.close)
        with (self._folder / "log").open("wb") as log:
            return subprocess.Popen(
                command,
                cwd=directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is to reach it once, from us.
            )

    def _greet(self) -> None:
        accepted = self._listener.accept()[0]
        # This ends the wait for the rest of a message from a side that froze while sending it.
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _MESSAGE_S, 0))
        self._connection = Connection(accepted.detach())
        if protocol.Hello.model_validate_json(self._connection.recv_bytes()) != protocol.Hello():
            raise RaytrainError(
                f"{self._launcher.name} has another release of pytest-raytrain, which cannot be "
                "compared with this one. Install this release there."
            )
        self.send(self._launch)

    def _close(self) -> None:
        self._suspension.resume()
        self._end(wait_s=0)
        if self._connection:
            self._connection.close()
        self._suspension.end_leftovers()

    def _end(self, *, wait_s: float) -> None:
        """The supervisor gives pytest time to tear down, and then ends all that it started."""
        for seconds, stop in ((wait_s, self._supervisor.terminate), (60, self._supervisor.kill)):
            try:
                self._supervisor.wait(seconds)
            except subprocess.TimeoutExpired:
                stop()
        self._supervisor.wait()

    def _check_memory(self) -> None:
        if not self._mode.alone and monotonic() - self._memory_checked_at >= _POLL_S:
            self._memory_checked_at = monotonic()
            if memory_available() < _SPARE_MEMORY * memory_limit():
                raise Conflict("memory")

    def _end_of_log(self) -> str:
        """Leaves out the stacks of all threads, which follow the reason for a crash."""
        text = (self._folder / "log").read_text(errors="replace")
        text = redacted(text, secret_variables(os.environ))
        lines = re.split(r"(?m)^(?:Current t|T)hread 0x", text)[0].strip().splitlines()
        return "\n".join(f"  {line}" for line in lines[-_LOG_LINES:])
