"""A process that has imported some libraries, and forks a fresh child for each request.

Most of the processes that the tests start do little but import. Usage: fork_server.py SOCKET KIND
"""

import contextlib
import fcntl
import gc
import importlib
import json
import os
import re
import runpy
import select
import signal
import socket
import sys

_PLUGIN = ["runtest_hooks", "input_hooks", "output.reporting_hooks"]
_PLUGIN += ["comparing.comparisons", "comparing.against_hooks"]
_MODULES = {
    "pytest": ["xdist.plugin", "pytest_benchmark.plugin", "pytest_raytrain.throughput"]
    + [f"pytest_raytrain.plugin.{name}" for name in _PLUGIN],
    "worker": ["ray._private.workers.default_worker", "ray.data", "ray.train"],
}
# These take longest, so they are imported only once a worker has needed them.
_ON_DEMAND = {"torch": ["ray.train.torch"], "torchvision": ["torchvision"]}


def connect(address, kind):
    """Starts the server if there is none. It ends when the folder of its socket is removed."""
    with open(f"{address}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(address):
            # A worker's stack is shown at a hang, where a name in brackets is a library's.
            code = f"exec(compile(open({__file__!r}).read(), '<fork server>', 'exec'))"
            with socket.create_server(address, family=socket.AF_UNIX) as listener:
                quiet = [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)]
                actions = [(os.POSIX_SPAWN_DUP2, listener.fileno(), 0), *quiet]
                command = [sys.executable, "-P", "-c", code, address, kind]
                os.posix_spawn(command[0], command, os.environ, file_actions=actions, setsid=True)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    return connection


def run(connection, arguments, files, timeout_s=None):
    """With this process's environment and folder. Returns the status. Closing kills the child."""
    request = json.dumps([arguments, dict(os.environ), os.getcwd()])
    socket.send_fds(connection, [b"\n"], files)
    connection.sendall(request.encode() + b"\n")
    connection.settimeout(timeout_s)
    return int(connection.recv(16) or -signal.SIGKILL)


def _serve(address, kind):
    """Returns only in a child, with the arguments that it is to run with."""
    listener, wanted = socket.socket(fileno=0), _MODULES[kind]
    # Ray would set this for each task, which is too late for a library that is loaded already.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while os.path.exists(address):
        if not select.select([listener], [], [], 1)[0]:
            continue
        for name, modules in _ON_DEMAND.items():
            if os.path.exists(f"{address}.{name}"):
                wanted = [*wanted, *modules]
        for name in wanted:
            importlib.import_module(name)
        gc.freeze()
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.detach()
                return _attend(connection)
    sys.exit()


def _attend(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, files, *_ = socket.recv_fds(connection, 1, 3)
    arguments, env, folder = json.loads(connection.makefile().readline())
    if child := os.fork():
        select.select([connection, os.pidfd_open(child)], [], [])
        os.kill(child, signal.SIGKILL)
        with contextlib.suppress(OSError):
            connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    for number, file in enumerate(files):
        os.dup2(file, number)
        os.close(file)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
    if torch := sys.modules.get("torch"):
        torch.seed()
    return arguments


def _be_pytest(arguments):
    import tempfile

    import pytest
    from _pytest.assertion.rewrite import AssertionRewritingHook

    AssertionRewritingHook._warn_already_imported = lambda *_: None
    tempfile.tempdir = None
    sys.path.insert(0, os.getcwd())
    sys.exit(pytest.main(arguments))


def _be_a_worker(address, arguments):
    """It does what Ray's setup_worker.py would, apart from starting another Python."""

    class Demand:
        @staticmethod
        def find_spec(name, *_):
            if name in _ON_DEMAND:
                open(f"{address}.{name}", "w").close()

    sys.meta_path.insert(0, Demand)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def hand_over_worker():
    """In a process that a local cluster's raylet has started. It returns if that must go on."""
    arguments, context = [], {}
    for argument in sys.orig_argv[2:]:
        name, _, value = argument.partition("=")
        if name == "--serialized-runtime-env-context":
            context = json.loads(value)
        elif name != "--language":
            arguments.append(argument)
    variables = context.get("env_vars") or {}
    # A node fault looks for the raylet among a worker's parents, and spares the head node.
    on_head = any(re.fullmatch("--raylet-name=.*/raylet", argument) for argument in arguments)
    if context.get("command_prefix") or "PYTHONPATH" in variables or not on_head:
        return
    connection = connect(os.path.join(os.environ["RAY_TMPDIR"], "forks"), "worker")
    os.environ.update(variables)
    os._exit(run(connection, arguments, [0, 1, 2]) % 256)


if __name__ == "__main__":
    _address, _kind = sys.argv[1:]
    _arguments = _serve(_address, _kind)
    _be_pytest(_arguments) if _kind == "pytest" else _be_a_worker(_address, _arguments)
