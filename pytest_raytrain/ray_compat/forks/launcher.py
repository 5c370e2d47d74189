"""Starts one worker. Usage: launcher.py WORKER_SCRIPT ARGUMENTS...

Every worker waits for this script, so it imports only from the standard library, and only as much
as it comes to need. That is why it repeats three names of its package.
"""

import os
import sys

_FOLDER_VARIABLE, _SWITCH_VARIABLE = "RAYTRAIN_FORKS", "RAYTRAIN_FORKS_SWITCH"
_SERVER = "pytest_raytrain.ray_compat.forks.server"
_CONTEXT, _LANGUAGE = "--serialized-runtime-env-context=", "--language="
_JOB = "RAY_JOB_ID"
# Each server holds its own copy of the libraries.
_MOST_SERVERS = 4


def launch(arguments: list[str]) -> None:
    context = next((word.removeprefix(_CONTEXT) for word in arguments if _CONTEXT in word), None)
    worker = [word for word in arguments if not word.startswith((_CONTEXT, _LANGUAGE))]
    script = next(word for word in worker if not word.startswith("-"))
    if os.path.exists(os.environ[_SWITCH_VARIABLE]) and script == worker[0]:
        variables = _plain_variables(context or "{}")
        if variables is not None:
            _hand_over(worker, dict(os.environ) | variables)
    # Where a worker has no runtime_env to enter, the raylet leaves out Ray's own script too.
    setup = os.path.join(os.path.dirname(script), "setup_worker.py")
    os.execv(sys.executable, [sys.executable, *([setup, *arguments] if context else worker)])


def _plain_variables(serialized_context: str) -> dict[str, str] | None:
    """Returns the variables that a runtime_env sets, or None if it does anything else."""
    import json

    context = json.loads(serialized_context)
    variables: dict[str, str] = context.pop("env_vars", None) or {}
    is_plain = context.pop("py_executable", sys.executable) == sys.executable
    for name, value in variables.items():
        is_plain &= name != "PYTHONPATH" and "SETUP_HOOK" not in name and "$" not in value
    return variables if is_plain and not any(context.values()) else None


def _hand_over(arguments: list[str], env: dict[str, str]) -> None:
    """Returns only if no server has forked the worker."""
    import json
    import socket

    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(_server_for(env))
            socket.send_fds(connection, [b"\n"], [0, 1, 2])
            connection.sendall(json.dumps([arguments, env, os.getcwd()]).encode() + b"\n")
            if connection.recv(1):
                # The raylet takes this process for the worker, so the two end together through
                # the socket. `cat` waits on it with a tenth of Python's memory.
                os.dup2(connection.fileno(), 0)
                os.execvp("cat", ["cat"])
    except OSError:
        return


def _server_for(env: dict[str, str]) -> str:
    """Libraries read variables as they load, so each environment has a server of its own."""
    import fcntl
    import hashlib
    import socket

    folder = env[_FOLDER_VARIABLE]
    shared = {name: value for name, value in env.items() if name != _JOB}
    digest = hashlib.sha256(ascii(sorted(shared.items())).encode()).hexdigest()
    address = os.path.join(folder, f"{digest[:12]}.socket")
    with open(os.path.join(folder, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        servers = sum(name.endswith(".socket") for name in os.listdir(folder))
        if not os.path.exists(address) and servers < _MOST_SERVERS:
            with socket.create_server(address, family=socket.AF_UNIX) as listener:
                command = [sys.executable, "-P", "-m", _SERVER]
                as_input = [(os.POSIX_SPAWN_DUP2, listener.fileno(), 0)]
                os.posix_spawn(command[0], command, shared, file_actions=as_input, setsid=True)
    return address


if __name__ == "__main__":
    launch(sys.argv[1:])
