"""A side that stays alive for all tests, and runs only when it is given a turn."""

import contextlib
import math
import socket
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait

from pytest_raytrain.compare.protocol import Note, Reply
from pytest_raytrain.compare.side_process import SideProcess, SideRun
from pytest_raytrain.compare.suspension import Suspension, start_clock
from pytest_raytrain.measure.machine import memory_available, memory_limit
from pytest_raytrain.process import pauses
from pytest_raytrain.process.clock import monotonic

_POLL_S = 0.25
# --raytrain-timeout is for a round, and may be shorter than a start.
_LEAST_WAIT_S = 120
# Ray begins to kill workers when a twentieth is left.
_SPARE_MEMORY = 0.1
NO_ROOM = "the two sides do not fit in memory together"


class NotTogetherError(Exception):
    """Why the two sides cannot both be alive."""


class LiveSide:
    def __init__(self, run: SideRun, listener: socket.socket, suspension: Suspension) -> None:
        self.run = run
        self.note = Note(at="start")
        """The last that it sent."""
        self.awaits_reply = False
        self._listener, self._suspension = listener, suspension
        self._connection: Connection | None = None
        self._checked = -math.inf

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def processes(self) -> int:
        return self._suspension.processes

    @property
    def in_test(self) -> bool:
        return self.note.at not in ("test", "end")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._suspension.resume()
        yield
        if self.note.at != "end":
            self._suspension.suspend()

    def reply(self, word: Reply) -> None:
        """If it waits for one."""
        if self._connection and self.awaits_reply:
            with contextlib.suppress(OSError):
                self._connection.send_bytes(word.encode())
        self.awaits_reply = False

    def listen(self, seconds: float = math.inf) -> bool:
        """Whether a note came in that time."""
        end = monotonic() + seconds
        while (left := end - monotonic()) > 0:
            self._check_memory()
            if note := self._receive(min(left, _POLL_S)):
                self.note, self.awaits_reply = note, note.at not in ("fitting", "end")
                return True
        return False

    def proceed(self, word: Reply, seconds: float = math.inf) -> None:
        """Give it a turn that lasts until its next note. Outside rounds, nothing else limits it."""
        side = self.run.side
        if word != "alone":  # That takes all its rounds at once, each with a deadline.
            seconds = min(seconds, max(side.timeout_s, _LEAST_WAIT_S))
        with self.running():
            self.reply(word)
            if not self.listen(seconds):
                raise NotTogetherError(
                    f"{side.name} got no further in {seconds:.0f} s while the other side was alive"
                )

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _check_memory(self) -> None:
        if monotonic() - self._checked >= _POLL_S:
            self._checked = monotonic()
            if memory_available() < _SPARE_MEMORY * memory_limit():
                raise NotTogetherError(NO_ROOM)

    def _receive(self, seconds: float) -> Note | None:
        if self._connection is None:
            if wait([self._listener], seconds):
                self._connection = Connection(self._listener.accept()[0].detach())
        elif self._connection.poll(seconds):
            try:
                return Note.model_validate_json(self._connection.recv_bytes())
            except (EOFError, OSError):
                self.run.process.wait()
        return None if self.run.process.poll() is None else Note(at="end")


@contextlib.contextmanager
def live_side(side: SideProcess, tests: Sequence[str]) -> Iterator[LiveSide]:
    """It starts at once, and waits before its first test."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(side.new_folder())
        address, totals = str(folder / "turns"), folder / "pauses"
        listener = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        start_clock(totals)
        last = stack.enter_context(contextlib.ExitStack())
        asked = {"in_turns": list(tests), "controller": address}
        run = stack.enter_context(side.started(folder, asked, {pauses.VARIABLE: str(totals)}))
        suspension = Suspension(run.process.pid, totals)
        last.callback(suspension.end_leftovers)
        stack.callback(suspension.resume)
        yield stack.enter_context(contextlib.closing(LiveSide(run, listener, suspension)))
