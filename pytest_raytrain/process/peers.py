"""Whether some processes are connected to anything but each other."""

import contextlib
import socket
import struct
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import psutil

from pytest_raytrain.process.clock import monotonic

# From linux/netlink.h, linux/sock_diag.h and linux/unix_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, _SHOW_PEER, _PEER = 4, 20, 0x301, 4, 2
_HEADER, _SOCKET, _PEER_ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=xB2xI8x"), "=HHI"
_ANSWER_S = 5
# From linux/sched.h.
_PF_EXITING = 4
_EXIT_S, _POLL_S = 10, 0.01


def outside_peer(pids: Collection[int], known: int) -> str | None:
    """Describes one such peer. The Unix socket with the inode `known` does not count."""
    if not _peer(pids, known):
        return None
    # A process that is ending lists no files and still holds its sockets, as a stranger would.
    deadline = monotonic() + _EXIT_S
    while any(map(_is_ending, pids)) and monotonic() < deadline:
        time.sleep(_POLL_S)
    return _peer(pids, known)


def _is_ending(pid: int) -> bool:
    """A zombie has ended once its last other thread has."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    state, flags, threads = fields[0], int(fields[6]), int(fields[17])
    return threads > 1 if state == b"Z" else bool(flags & _PF_EXITING)


def _peer(pids: Collection[int], known: int) -> str | None:
    sockets = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                if (target := str(link.readlink())).startswith("socket:["):
                    sockets.add(int(target[8:-1]))
                elif target.startswith("/") and link.is_fifo():
                    return f"the pipe {Path(target).name}"
    # Some kernels and sandboxes cannot list the peers of Unix sockets.
    with contextlib.suppress(OSError):
        sockets.add(known)
        if any(own in sockets and peer not in sockets for own, peer in _unix_peers()):
            return "a Unix socket of another program"
    return _tcp_peer(pids)


def _tcp_peer(pids: Collection[int]) -> str | None:
    every = psutil.net_connections("tcp")
    ours = [found for found in every if found.pid in pids and found.laddr]
    listening = {found.laddr[1] for found in ours if found.laddr and not found.raddr}
    by_ports = {(c.laddr[1], c.raddr[1]): c for c in every if c.laddr and c.raddr}
    for found in ours:
        if found.status != psutil.CONN_ESTABLISHED or not (found.laddr and found.raddr):
            continue
        other_end = by_ports.get((found.raddr[1], found.laddr[1]))
        # An end that is closing, or that our own server has yet to accept, has no process.
        if other_end is None or (
            other_end.pid not in pids
            and other_end.status == psutil.CONN_ESTABLISHED
            and found.raddr[1] not in listening
        ):
            return f"another program, at port {found.raddr[1]}"
    return None


def _unix_peers() -> Iterator[tuple[int, int]]:
    """The inodes of each connected stream socket and of its other end."""
    request = struct.pack("=BB2xIIIQ", socket.AF_UNIX, 0, 0xFFFFFFFF, 0, _SHOW_PEER, 0)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(_ANSWER_S)
        kernel.send(header + request)
        while answer := kernel.recv(2**16):
            at = 0
            while at < len(answer):
                length, kind, *_ = _HEADER.unpack_from(answer, at)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                body = at + _HEADER.size
                style, inode = _SOCKET.unpack_from(answer, body)
                _, attribute, peer = struct.unpack_from(
                    _PEER_ATTRIBUTE, answer, body + _SOCKET.size
                )
                if attribute == _PEER and peer and style != socket.SOCK_DGRAM:
                    yield inode, peer
                at += length
