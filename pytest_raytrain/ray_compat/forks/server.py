"""Imports the libraries that workers use, and forks a worker for each launcher that connects.

Its standard input is the socket that it listens on. It runs none of the user's code, and ends with
the cluster. If it ends earlier, launchers start their workers afresh.
"""

import contextlib
import fcntl
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import warnings
from pathlib import Path

from pytest_raytrain.process.cuda import torch_cuda
from pytest_raytrain.process.environment import environment
from pytest_raytrain.process.importing import without_collection
from pytest_raytrain.ray_compat.forks import demand, renewal

_WORKER = "ray._private.workers.default_worker"
_OBSERVER = "pytest_raytrain.ray_compat.datasets.sightings"


def serve() -> list[str]:
    """Returns only in a worker, with that worker's command line."""
    listener, starting_env = socket.socket(fileno=0), dict(os.environ)
    with without_collection():
        importlib.import_module(_WORKER)
        importlib.import_module(_OBSERVER)
    preloaded, files = list[str](), list[str]()
    while True:
        with listener.accept()[0] as connection:
            wanted = ["ray.data", *demand.wanted()]
            if missing := [name for name in wanted if name not in preloaded]:
                files += _preload(missing)
                preloaded += missing
            # The kernel then reaps the workers. `_preload` undoes this, as an import may wait.
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            if _fork() == 0:
                listener.detach()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                set_by_imports = dict(os.environ.items() - starting_env.items())
                return _become_worker(connection, set_by_imports, files)


def _fork() -> int:
    # Since 3.12, Python warns of any other thread, and Ray would show that to the user. The one
    # here belongs to pyarrow's allocator, jemalloc, which takes care of its own locks in a fork.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def _preload(names: list[str]) -> list[str]:
    """Returns one file of each package that this brought in."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = set(sys.modules)
    # A fresh worker imports its libraries in a task, for which Ray has set this variable.
    threads = {renewal.THREADS: os.environ.get(renewal.THREADS, "1")}
    with environment(threads), without_collection():
        for name in names:
            importlib.import_module(name)
    gc.collect()
    if torch_cuda():
        sys.exit("An import has started CUDA, which a fork could not use.")
    packages = [sys.modules[name] for name in sys.modules.keys() - before if "." not in name]
    return [file for package in packages if (file := getattr(package, "__file__", None))]


def _become_worker(
    connection: socket.socket, set_by_imports: dict[str, str], files: list[str]
) -> list[str]:
    _, streams, *_ = socket.recv_fds(connection, 1, 3)
    with connection.makefile() as request:
        arguments, env, directory = json.loads(request.readline())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(env | set_by_imports)
    os.chdir(directory)
    os.setpgid(0, 0)  # The raylet ends a worker's whole group.
    _end_with_the_launcher(connection)
    renewal.renew()
    # A test's inputs are known by what is opened, and a fresh worker would have opened these.
    for file in files:
        with contextlib.suppress(OSError):
            os.close(os.open(file, os.O_RDONLY))
    return list(arguments)


def _end_with_the_launcher(connection: socket.socket) -> None:
    """The kernel sends the signal once the other end closes, so no thread has to wait for that."""
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    connection.sendall(b"\n")
    connection.detach()


if __name__ == "__main__":
    sys.argv = serve()
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
