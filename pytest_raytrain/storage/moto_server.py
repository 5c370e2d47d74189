"""Serves moto's S3 on loopback. Usage: moto_server.py PORT

moto has one core, and copies an object several times for each read. So what it has answered once is
kept in a file, and sent from there by the kernel, on as many cores as there are readers.
"""

import logging
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.http import parse_range_header
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.test import run_wsgi_app

_TRAFFIC_PAGE = "/minio/metrics/v3/api/requests"
_PER_RESPONSE_HEADERS = ("content-length", "date", "server", "x-amz-checksum", "x-amzn-requestid")


class _Copy(NamedTuple):
    file: Path
    size: int
    headers: list[tuple[str, str]]


class _Copies:
    """The objects that were read since they were last written, by their path."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copies: dict[str, _Copy] = {}
        self._writes_begun = self.writes_ended = 0

    def open(self, path: str) -> tuple[_Copy, BinaryIO] | None:
        with self._lock:
            copy = self._copies.get(path)
            return (copy, copy.file.open("rb")) if copy else None

    def keep(self, path: str, copy: _Copy, writes_ended_before: int) -> None:
        """Keeps a copy, unless any write was under way while it was made."""
        with self._lock:
            if self._writes_begun == writes_ended_before and path not in self._copies:
                self._copies[path] = copy
            else:
                copy.file.unlink()

    @contextmanager
    def writing(self, path: str) -> Iterator[None]:
        with self._lock:
            self._writes_begun += 1
            # A request to a bucket may delete any of its objects.
            for stale in [path] if _is_an_object(path) else list(self._copies):
                if copy := self._copies.pop(stale, None):
                    copy.file.unlink()
        try:
            yield
        finally:
            with self._lock:
                self.writes_ended += 1


def _is_an_object(path: str) -> bool:
    return "/" in path.strip("/")


class _Traffic:
    """The requests and the bytes so far, under the names that MinIO gives its own totals."""

    def __init__(self) -> None:
        self._lock, self._totals = threading.Lock(), Counter[str]()

    def add(self, total: str, amount: int) -> None:
        with self._lock:
            self._totals[total] += amount

    def page(self) -> bytes:
        with self._lock:
            totals = self._totals.items()
            return "".join(f"minio_api_requests_{name} {sum_}\n" for name, sum_ in totals).encode()


class _Handler(WSGIRequestHandler):
    copies, traffic = _Copies(), _Traffic()
    disable_nagle_algorithm = True

    def run_wsgi(self) -> None:
        path = unquote(self.path.partition("?")[0])
        if path == _TRAFFIC_PAGE:
            self._send_traffic()
            return
        is_listing = self.command == "GET" and not _is_an_object(path)
        self.traffic.add(f'total{{name="{"LIST" if is_listing else self.command}"}}', 1)
        self.traffic.add("traffic_received_bytes{}", int(self.headers.get("Content-Length", 0)))
        if self.command not in ("GET", "HEAD"):
            with self.copies.writing(path):
                super().run_wsgi()
        elif not (_is_an_object(path) and self._is_plain_read() and self._send_copy(path)):
            super().run_wsgi()

    def send_header(self, keyword: str, value: str) -> None:
        if keyword.lower() == "content-length" and self.command != "HEAD":
            self.traffic.add("traffic_sent_bytes{}", int(value))
        super().send_header(keyword, value)

    def _send_traffic(self) -> None:
        """The page has no length, and so does not count itself."""
        self.close_connection = True
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.traffic.page())

    def _is_plain_read(self) -> bool:
        has_condition = any(name.lower().startswith("if-") for name in self.headers)
        return "?" not in self.path and "Authorization" in self.headers and not has_condition

    def _send_copy(self, path: str) -> bool:
        """Answers from the copy. Returns False, and sends nothing, where moto has to answer."""
        opened = self.copies.open(path)
        if opened is None and self.command == "GET":
            self._make_copy(path)
            opened = self.copies.open(path)
        if opened is None:
            return False
        copy, file = opened
        with file:
            wanted = parse_range_header(self.headers.get("Range"))
            part = wanted and wanted.range_for_length(copy.size)
            if "Range" in self.headers and not part:
                return False
            start, end = part or (0, copy.size)
            self.send_response(206 if part else 200)
            for name, value in [*copy.headers, ("Content-Length", str(end - start))]:
                self.send_header(name, value)
            if part:
                self.send_header("Content-Range", f"bytes {start}-{end - 1}/{copy.size}")
            self.end_headers()
            if self.command == "GET" and end > start:
                self.connection.sendfile(file, start, end - start)
        return True

    def _make_copy(self, path: str) -> None:
        writes_ended, request = self.copies.writes_ended, self.make_environ()
        request.pop("HTTP_RANGE", None)
        body, status, headers = run_wsgi_app(self.server.app, request, buffered=True)
        if status.startswith("200"):
            with tempfile.NamedTemporaryFile(delete=False) as file:
                file.writelines(body)
                size = file.tell()
            kept = [
                (name, value)
                for name, value in headers
                if not name.lower().startswith(_PER_RESPONSE_HEADERS)
            ]
            self.copies.keep(path, _Copy(Path(file.name), size, kept), writes_ended)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # A line for each request costs CPU.
    # moto's usual app would import its other services too, and want their dependencies.
    app = create_backend_app("s3")
    port = int(sys.argv[1])
    server = make_server("127.0.0.1", port, app, threaded=True, request_handler=_Handler)
    server.serve_forever()
