"""Gathering the samples that the processes of one machine send."""

import contextlib
import socket
import threading
from collections import defaultdict
from collections.abc import Sequence

from pytest_raytrain.process.stacks import whereabouts
from pytest_raytrain.process.stacks.samples import Sample, read_samples, send_samples

_POLL_S = 0.1


class StackCollector:
    def __init__(self, nodes: Sequence[str] = (), job: str = "", *, own: bool = False) -> None:
        """Samples the job's workers on these nodes, also later ones, and this process if `own`."""
        self._nodes, self._job = nodes, job
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._asked: set[str] = set()
        self._unread: dict[socket.socket, bytes] = {}
        self._seconds: dict[Sample, float] = defaultdict(float)
        self._threads = [threading.Thread(target=self._follow, daemon=True)]
        if own:
            ours, theirs = socket.socketpair()
            self._listen(ours)
            self._threads.append(threading.Thread(target=send_samples, args=[theirs], daemon=True))
        for thread in self._threads:
            thread.start()

    def take(self) -> dict[Sample, float]:
        """Returns the seconds of each stack since the last call, summed over all threads."""
        with self._lock:
            self._read()
            taken, self._seconds = self._seconds, defaultdict(float)
        return dict(taken)

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def _follow(self) -> None:
        while not self._closed.is_set():
            names = whereabouts.serving(self._nodes) - self._asked if self._nodes else set()
            with self._lock:
                for name in names:
                    if connection := whereabouts.ask(name, self._job):
                        self._asked.add(name)
                        self._listen(connection)
                self._read()
            self._closed.wait(_POLL_S)
        for connection in self._unread:
            # A forked child may hold a copy, so that closing alone would tell the sender nothing.
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _listen(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._unread[connection] = b""

    def _read(self) -> None:
        for connection, text in list(self._unread.items()):
            is_open = False
            try:
                while more := connection.recv(2**20):
                    text += more
            except OSError as error:
                is_open = isinstance(error, BlockingIOError)
            *lines, self._unread[connection] = text.split(b"\n")
            for line in lines:
                for sample, seconds in read_samples(line):
                    self._seconds[sample] += seconds
            if not is_open:
                connection.close()
                del self._unread[connection]
