"""Finding out whether some processes are connected to anything but each other."""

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
    """Describes such a peer, if any. The Unix socket with the inode `known` does not count."""
    if not _peer(pids, known):
        return None
    # A process that is ending lists no files and still holds its sockets, as a stranger would.
    deadline = monotonic() + _EXIT_S
    while any(map(_is_ending, pids)) and monotonic() < deadline:
        time.sleep(_POLL_S)
    return _peer(pids, known)


def _is_ending(pid: int) -> bool:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    state, flags, threads = fields[0], int(fields[6]), int(fields[17])
    # A zombie has ended only once its last other thread has.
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
        if any(inode in sockets and peer not in sockets for inode, peer in _unix_peers()):
            return "a Unix socket of another program"
    return _tcp_peer(pids)


def _tcp_peer(pids: Collection[int]) -> str | None:
    connections = psutil.net_connections("tcp")
    ours = [end for end in connections if end.pid in pids]
    listening = {end.laddr[1] for end in ours if end.laddr and not end.raddr}
    by_ports = {(end.laddr[1], end.raddr[1]): end for end in connections if end.laddr and end.raddr}
    for end in ours:
        if end.status != psutil.CONN_ESTABLISHED or not (end.laddr and end.raddr):
            continue
        other_end = by_ports.get((end.raddr[1], end.laddr[1]))
        # An end that is closing, or that our own server has yet to accept, has no process.
        if other_end is None or (
            other_end.pid not in pids
            and other_end.status == psutil.CONN_ESTABLISHED
            and end.raddr[1] not in listening
        ):
            return f"another program, at port {end.raddr[1]}"
    return None


def _unix_peers() -> Iterator[tuple[int, int]]:
    """Yields the inodes of each connected stream socket and of its other end."""
    request = struct.pack("=BB2xIIIQ", socket.AF_UNIX, 0, 0xFFFFFFFF, 0, _SHOW_PEER, 0)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(_ANSWER_S)
        kernel.send(header + request)
        while answer := kernel.recv(2**16):
            offset = 0
            while offset < len(answer):
                length, kind, *_ = _HEADER.unpack_from(answer, offset)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                body = offset + _HEADER.size
                socket_type, inode = _SOCKET.unpack_from(answer, body)
                _, attribute, peer = struct.unpack_from(
                    _PEER_ATTRIBUTE, answer, body + _SOCKET.size
                )
                if attribute == _PEER and peer and socket_type != socket.SOCK_DGRAM:
                    yield inode, peer
                offset += length
