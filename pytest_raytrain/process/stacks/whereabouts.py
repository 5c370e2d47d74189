"""A process tells where its threads are, to whoever of the same user asks. It needs no ptrace.

Every Ray worker imports this module, so it uses only the standard library.
"""

import contextlib
import json
import os
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import FrameType

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.stacks.samples import send_samples
from pytest_raytrain.process.user_code import is_library

WATCH_S = 2.0
_LOOKS = 20
_ANSWER_S = WATCH_S + 8
_SHOWN_FRAMES = 3
_PREFIX = "raytrain-stacks-"
_REQUEST_BYTES = 256

Line = tuple[str, int, str, str | None]
"""A file, line number, function and source. A worker lacks the source of code sent by value."""


@dataclass
class Progress:
    """The progress of the train function that this process runs."""

    rank: int
    thread: int | None
    """This is None once the function has ended."""
    batches: int = 0
    last_batch: float | None = None
    longest_gap_s: float = 0.0

    def drew_batch(self) -> None:
        now = monotonic()
        self.longest_gap_s = max(self.longest_gap_s, now - (self.last_batch or now))
        self.batches, self.last_batch = self.batches + 1, now


@dataclass(frozen=True, kw_only=True)
class Whereabouts:
    """One process's answer."""

    pid: int
    answered: bool = True
    job: str = ""
    title: str = ""
    stacks: list[list[Line]] = field(default_factory=list)
    """The stacks of its train function, and of any other threads that are in the user's code."""
    moved: bool = False
    """Whether those threads changed their line or their variables while they were watched."""
    rank: int | None = None
    ended: bool = False
    batches: int = 0
    since_batch_s: float | None = None
    longest_gap_s: float = 0.0


_progress: Progress | None = None
_serving = threading.Lock()


def own_code(stack: traceback.StackSummary) -> str:
    """Returns the innermost lines of the stack that belong to the user, as a traceback has them."""
    return as_text(_own_lines(stack))


def as_text(lines: list[Line]) -> str:
    return "".join(traceback.format_list(lines)).rstrip()


@contextlib.contextmanager
def as_rank(rank: int) -> Iterator[None]:
    global _progress
    _progress = progress = Progress(rank, threading.get_ident())
    try:
        yield
    finally:
        progress.thread = None


def note_batch() -> None:
    if _progress:
        _progress.drew_batch()


def serve(node: str, job: Callable[[], str]) -> None:
    """Starts answering, in a thread that sleeps until it is asked. A second call does nothing."""
    if not _serving.acquire(blocking=False):
        return
    # An abstract socket is no file, and so goes with its process.
    server = socket.create_server(f"\0{_PREFIX}{node}-{os.getpid()}", family=socket.AF_UNIX)
    os.register_at_fork(after_in_child=server.close)

    def answer(asker: socket.socket) -> None:
        with asker, contextlib.suppress(OSError):
            peer = asker.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("3i", peer)[1] not in (0, os.getuid()):
                return
            asker.settimeout(None)
            if profiled := asker.recv(_REQUEST_BYTES).decode().strip():
                send_samples(asker, lambda: job() == profiled, _training_thread)
            else:
                asker.sendall(json.dumps(asdict(_look(job()))).encode())

    def accept() -> None:
        while True:
            threading.Thread(target=answer, args=[server.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, name="raytrain-stacks", daemon=True).start()


def serving(nodes: Sequence[str]) -> set[str]:
    """Returns the sockets of the processes on this machine that serve under one of these names."""
    listed = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    prefixes = tuple(f"@{_PREFIX}{node}-" for node in nodes)
    return {name for line in listed if (name := line.rpartition(" ")[2]).startswith(prefixes)}


def ask(name: str, job: str = "") -> socket.socket | None:
    """Asks a process for its whereabouts, or for samples for as long as it works for `job`."""
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(1)
    try:
        client.connect(f"\0{name[1:]}")
        client.sendall(f"{job}\n".encode())
    except OSError:
        client.close()
        return None
    return client


def ask_all(nodes: list[str]) -> list[Whereabouts]:
    """Asks all the processes on this machine that serve under one of these names, at once."""
    answers, end = [], monotonic() + _ANSWER_S
    with contextlib.ExitStack() as stack:
        asked = {}
        for name in sorted(serving(nodes)):
            if client := ask(name):
                asked[int(name.rpartition("-")[2])] = stack.enter_context(client)
        for pid, client in asked.items():
            client.settimeout(max(0.1, end - monotonic()))
            try:
                with client.makefile("rb") as answer:
                    answers.append(Whereabouts(**json.load(answer)))
            except TimeoutError:
                answers.append(Whereabouts(pid=pid, answered=False, title=_title(pid)))
            except (OSError, ValueError):
                continue  # It has just ended.
    return answers


def _look(job: str) -> Whereabouts:
    first, moved = _states(), False
    for _ in range(_LOOKS if first else 0):
        time.sleep(WATCH_S / _LOOKS)
        moved |= _states() != first
    stacks = [traceback.extract_stack(frame) for frame in _frames().values()]
    lines = [_own_lines(stack) or _innermost(stack) for stack in stacks]
    pid, progress = os.getpid(), _progress
    whereabouts = Whereabouts(pid=pid, job=job, title=_title(pid), stacks=lines, moved=moved)
    if progress is None:
        return whereabouts
    return replace(
        whereabouts,
        rank=progress.rank,
        ended=progress.thread is None,
        batches=progress.batches,
        since_batch_s=progress.last_batch and monotonic() - progress.last_batch,
        longest_gap_s=progress.longest_gap_s,
    )


def _training_thread() -> int | None:
    return _progress.thread if _progress else None


def _frames() -> dict[int, FrameType]:
    """Returns the top frames of the train function's thread, and then of the user's others."""
    training = _training_thread()
    frames = sorted(sys._current_frames().items(), key=lambda pair: pair[0] != training)
    return {thread: top for thread, top in frames if thread == training or _own_frames(top)}


def _own_frames(top: FrameType) -> list[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(top))
    return [frame for frame in frames if _is_own(frame.f_code.co_filename, frame.f_code.co_name)]


def _states() -> dict[int, object]:
    """Includes the variables, since a running loop is nearly always seen in its slowest line."""
    return {
        thread: [
            (frame.f_lasti, [*map(id, frame.f_locals.copy().values())])
            for frame in _own_frames(top)
        ]
        for thread, top in _frames().items()
    }


def _own_lines(stack: traceback.StackSummary) -> list[Line]:
    return _innermost([entry for entry in stack if _is_own(entry.filename, entry.name)])


def _innermost(entries: list[traceback.FrameSummary]) -> list[Line]:
    shown = entries[-_SHOWN_FRAMES:]
    return [(entry.filename, entry.lineno or 0, entry.name, entry.line or None) for entry in shown]


def _is_own(filename: str, function: str) -> bool:
    return function != "<module>" and not is_library(filename)


def _title(pid: int) -> str:
    """Returns the process's title, in which Ray puts the name of its task."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")[0].strip()
    return ""
