"""Sampling the stacks of this process's threads for a profile, with the standard library only."""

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
from pytest_raytrain.process.user_code import is_library

INTERVAL_S = 0.01
# Most of Ray's processes never run the user's code, and their looks would take CPU from the work.
_DOZES_AFTER_S, _DOZING_S = 1.0, 0.1
# At Python's usual interval, most samples would be delayed until the next call that frees the GIL.
_SWITCH_S = 0.0005
_OURS, _SUITES = "/pytest_raytrain/", "/pytest_raytrain/workloads/"
_MEASURING_LOOP, _BATCH_LOOP = f"{_OURS}measure/loop.py", f"{_OURS}measure/events.py"
_FITS = ("/data_parallel_trainer.py", f"{_OURS}scripts/child/fits.py")
_PIPELINES = ("/ray/data/", "/torch/utils/data/", *_FITS, _BATCH_LOOP)
_HANDOVERS = ("/ray/", "/threading.py", "/queue.py", "/concurrent/", "/multiprocessing/")
_COLLECTIVES = "/torch/distributed/"

Role = Literal["works", "awaits", "idles"]
"""A thread `awaits` other threads or tasks. It `idles` for batches, or in the background."""


class Call(NamedTuple):
    file: str
    line: int
    function: str


class Sample(NamedTuple):
    calls: tuple[Call, ...]
    """The calls in the user's code, the outermost first."""
    library: str
    """The function of a library that the last of them called, if any."""
    stage: str
    """The stage of the consumer's loop. It is empty in a task."""
    role: Role


_blocks: dict[int, str] = {}


@contextlib.contextmanager
def in_block(name: str) -> Iterator[None]:
    """Gives this thread's samples that stage for the length of the block."""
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
    """Sends a line for each look that finds the user's code, until the other end closes."""
    usual_s, looked_at, jitter = sys.getswitchinterval(), monotonic(), random.Random()
    found_at = looked_at
    sys.setswitchinterval(_SWITCH_S)
    with connection, contextlib.suppress(OSError):
        while not _is_closed(connection):
            is_dozing = looked_at - found_at > _DOZES_AFTER_S
            # The interval varies, so that no rhythm of the work can fall in with it.
            time.sleep((_DOZING_S if is_dozing else INTERVAL_S) * jitter.uniform(0.5, 1.5))
            samples = _look(training_thread())
            # Native code that holds the GIL delays a look, which then stands for all that time.
            previous_look, looked_at = looked_at, monotonic()
            if samples and is_wanted():
                found_at = looked_at
                # The user's code began at some moment of a doze, and on average in its middle.
                seconds = looked_at - previous_look - (_DOZING_S / 2 if is_dozing else 0.0)
                connection.sendall(f"{json.dumps([max(seconds, 0.0), samples])}\n".encode())
    sys.setswitchinterval(usual_s)


def read_samples(line: bytes) -> Iterator[tuple[Sample, float]]:
    """Yields each sample of the line, with the seconds that it stands for."""
    seconds, samples = json.loads(line)
    for calls, *rest in samples:
        yield Sample(tuple(Call(*call) for call in calls), *rest), seconds


def _is_closed(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False


def _look(training: int | None) -> list[Sample]:
    samples = (
        sample_of(_calls(top), _blocks.get(thread, ""), trains=thread == training)
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident()
    )
    return [sample for sample in samples if sample]


def _calls(top: FrameType) -> list[Call]:
    walked = [(frame.f_code, line) for frame, line in traceback.walk_stack(top)]
    return [Call(code.co_filename, line or 0, code.co_qualname) for code, line in walked[::-1]]


def sample_of(calls: Sequence[Call], block: str = "", *, trains: bool = False) -> Sample | None:
    """Reads a thread's stack, the outermost call first. Returns None if none is the user's."""
    in_loop = [depth for depth, call in enumerate(calls) if call.file.endswith(_MEASURING_LOOP)]
    # What has called the measuring loop is not part of the work, nor is a program's entry point.
    calls = calls[in_loop[0] :] if in_loop else calls[1:]
    depths = [depth for depth, call in enumerate(calls) if _is_work(call.file)]
    if not depths:
        return None
    outer, inner = calls[: depths[-1]], calls[depths[-1] + 1 :]
    consumes = trains or bool(in_loop)
    in_background = not consumes and bool(outer) and outer[-1].function == "Thread.run"
    role: Role = "works"
    if in_background or _passes_through(inner, _PIPELINES):
        role = "idles"
    elif _passes_through(inner[:1], [*_HANDOVERS, _COLLECTIVES]):
        role = "awaits"
    library = f"{PurePath(inner[0].file).name}: {inner[0].function}" if inner else ""
    stage = block or _stage(outer, consumes=consumes)
    return Sample(tuple(calls[depth] for depth in depths), library, stage, role)


def _is_work(file: str) -> bool:
    return _SUITES in file or not is_library(file)


def _stage(outer: Sequence[Call], *, consumes: bool) -> str:
    if _passes_through(outer, ["/block_batching/"]):
        return "collate"
    if not consumes:
        return ""
    return "loader" if _passes_through(outer, [_BATCH_LOOP]) else "step"


def _passes_through(calls: Sequence[Call], places: Sequence[str]) -> bool:
    return any(place in call.file for call in calls for place in places)
