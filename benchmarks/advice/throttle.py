"""A link of limited speed in front of an embedded store."""

import contextlib
import dataclasses
import socket
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from pytest_raytrain import S3Store


class _Link:
    """All connections share its speed."""

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s, self._free_at, self._lock = bytes_per_s, 0.0, threading.Lock()

    def carry(self, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                with self._lock:
                    self._free_at = max(self._free_at, time.monotonic())
                    due = self._free_at = self._free_at + len(data) / self._bytes_per_s
                time.sleep(max(0.0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve(self, listener: socket.socket, port: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for direction in (ends, ends[::-1]):
                    direction[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.carry, args=direction, daemon=True).start()


@contextlib.contextmanager
def throttled(store: S3Store, bytes_per_s: float) -> Iterator[S3Store]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = listener, urlsplit(store.endpoint or "").port
        threading.Thread(target=_Link(bytes_per_s).serve, args=arguments, daemon=True).start()
        yield dataclasses.replace(store, endpoint=f"http://127.0.0.1:{listener.getsockname()[1]}")
