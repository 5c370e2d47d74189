"""Which connections a guarded process may make. All servers here are the test's own."""

import os
import socket
import subprocess
import sys

import pytest

from pytest_raytrain.sandbox.server_guard import can_guard, guarded

CLIENT = """
import os, socket, sys
family, address = eval(sys.argv[1])
if sys.argv[2] == "own":
    server = socket.create_server(address, family=family)
    address = server.getsockname()
if os.fork() == 0:
    kind = socket.SOCK_DGRAM if sys.argv[2] == "datagram" else socket.SOCK_STREAM
    print(socket.socket(family, kind).connect_ex(address), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.fixture
def connect(tmp_path, require):
    require(can_guard(), "seccomp")
    (script := tmp_path / "client.py").write_text(CLIENT)

    def connect(family, address, whose):
        """Returns the error's text or None, and the server that was reported or None."""
        command = [sys.executable, "-P", str(script), repr((int(family), address)), whose]
        report = tmp_path / "report"
        error = int(subprocess.check_output(guarded(command, report, tmp_path / "own"), timeout=60))
        return os.strerror(error) if error else None, report.is_symlink() and str(report.readlink())

    return connect


@pytest.fixture(params=["tcp", "path", "abstract"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {"path": "server", "abstract": f"\0raytrain-{os.getpid()}"}
    if request.param == "tcp":
        return socket.AF_INET, ("127.0.0.1", 0)
    return socket.AF_UNIX, paths[request.param]


def test_a_server_of_its_own_is_reached(connect, place):
    assert connect(*place, "own") == (None, False)


def test_another_programs_server_is_refused_and_named(connect, place):
    family, address = place
    with socket.create_server(address, family=family) as server:
        error, reported = connect(family, server.getsockname(), "another's")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (error, reported.startswith(("port ", "the socket "))) == ("Permission denied", True)


def test_neither_a_port_without_a_server_nor_a_datagram_is_news(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert connect(socket.AF_INET, unused.getsockname(), "") == ("Connection refused", False)
        assert connect(socket.AF_INET, unused.getsockname(), "datagram") == (None, False)
