"""A process samples the stacks of its own threads, for a profile. Standard library only."""

import contextlib
import json
import random
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from types import FrameType
from typing import Literal, NamedTuple

from pytest_raytrain.process.clock import monotonic

INTERVAL_S = 0.01
# Most of Ray's processes never run the user's code, and their looks would take CPU from the work.
_DOZES_AFTER_S, _DOZING_S = 1.0, 0.1
# Or a sample that is due in Python code would mostly be taken at the next call that frees the GIL.
_SWITCH_S = 0.0005
_OURS, _SUITES = "/pytest_raytrain/", "/pytest_raytrain/workloads/"
_MEASURING_LOOP, _BATCH_LOOP = f"{_OURS}measure/loop.py", f"{_OURS}measure/events.py"
_FITS = ("/data_parallel_trainer.py", f"{_OURS}scripts/child/fits.py")
_PIPELINES = ("/ray/data/", "/torch/utils/data/", *_FITS, _BATCH_LOOP)
_HANDOVERS = ("/ray/", "/threading.py", "/queue.py", "/concurrent/", "/multiprocessing/")
_COLLECTIVES = "/torch/distributed/"

Role = Literal["works", "awaits", "idles"]
"""It `awaits` other threads or tasks. It `idles` as it waits for batches, or in the background."""


class Call(NamedTuple):
    file: str
    line: int
    function: str


class Sample(NamedTuple):
    calls: tuple[Call, ...]
    """The user's, from the outermost."""
    library: str
    """The function of a library that the last of them called, if any."""
    stage: str
    """Of the consumer. Empty in a task."""
    role: Role


_blocks: dict[int, str] = {}


def is_library(filename: str) -> bool:
    return any(part in filename for part in ("/lib/python", _OURS, "<"))


@contextlib.contextmanager
def in_block(name: str) -> Iterator[None]:
    """Meanwhile, this thread's samples are of that stage."""
    thread = threading.get_ident()
    outer, _blocks[thread] = _blocks.get(thread, ""), name
    try:
        yield
    finally:
        _blocks[thread] = outer


def send_samples(
    connection: socket.socket,
    is_wanted: Callable[[], bool] = lambda: True,
    training_thread: Callable[[], int | None] = lambda: None,
) -> None:
    """A line for each look that finds the user's code, until the other end closes."""
    usual_s, last, chance = sys.getswitchinterval(), monotonic(), random.Random()
    found_at = last
    sys.setswitchinterval(_SWITCH_S)
    with connection, contextlib.suppress(OSError):
        while not _is_closed(connection):
            # Of varying length, so that no rhythm of the work can fall in with it.
            is_dozing = last - found_at > _DOZES_AFTER_S
            time.sleep((_DOZING_S if is_dozing else INTERVAL_S) * chance.uniform(0.5, 1.5))
            samples = _look(training_thread())
            # Native code that holds the GIL delays a look, which then stands for all that time.
            since, last = last, monotonic()
            if samples and is_wanted():
                found_at = last
                # The user's code began at some moment of a doze, and on average in its middle.
                seconds = last - since - (_DOZING_S / 2 if is_dozing else 0.0)
                connection.sendall(f"{json.dumps([max(seconds, 0.0), samples])}\n".encode())
    sys.setswitchinterval(usual_s)


def read_samples(line: bytes) -> Iterator[tuple[Sample, float]]:
    """Each with the seconds that it stands for."""
    seconds, samples = json.loads(line)
    for calls, *rest in samples:
        yield Sample(tuple(Call(*call) for call in calls), *rest), seconds


def _is_closed(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False


def _look(training: int | None) -> list[Sample]:
    found = (
        sample_of(_calls(top), _blocks.get(thread, ""), trains=thread == training)
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident()
    )
    return [one for one in found if one]


def _calls(top: FrameType) -> list[Call]:
    walked = [(frame.f_code, line) for frame, line in traceback.walk_stack(top)]
    return [Call(code.co_filename, line or 0, code.co_qualname) for code, line in walked[::-1]]


def sample_of(calls: Sequence[Call], block: str = "", *, trains: bool = False) -> Sample | None:
    """From a thread's whole stack, the outermost first. None if the user's code is not on it."""
    loop = next((at for at, one in enumerate(calls) if one.file.endswith(_MEASURING_LOOP)), None)
    # What has called the measuring loop is not part of the work, nor is a program's entry point.
    calls = calls[1:] if loop is None else calls[loop:]
    own = [at for at, one in enumerate(calls) if _SUITES in one.file or not is_library(one.file)]
    if not own:
        return None
    outer, inner = calls[: own[-1]], calls[own[-1] + 1 :]
    consumes = trains or loop is not None
    in_background = not consumes and bool(outer) and outer[-1].function == "Thread.run"
    role: Role = "works"
    if in_background or _passes_through(inner, _PIPELINES):
        role = "idles"
    elif _passes_through(inner[:1], [*_HANDOVERS, _COLLECTIVES]):
        role = "awaits"
    library = f"{PurePath(inner[0].file).name}: {inner[0].function}" if inner else ""
    stage = block or _stage(outer, consumes=consumes)
    return Sample(tuple(calls[at] for at in own), library, stage, role)


def _stage(outer: Sequence[Call], *, consumes: bool) -> str:
    if _passes_through(outer, ["/block_batching/"]):
        return "collate"
    if not consumes:
        return ""
    return "loader" if _passes_through(outer, [_BATCH_LOOP]) else "step"


def _passes_through(calls: Sequence[Call], places: Sequence[str]) -> bool:
    return any(place in one.file for one in calls for place in places)
