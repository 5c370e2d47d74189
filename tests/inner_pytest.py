"""Runs pytest in a fork of a process that has imported the plugin, which saves most of its time."""

import atexit
import functools
import gc
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver

import pytest
from _pytest.assertion.rewrite import AssertionRewritingHook

from pytest_raytrain.process.environment import environment

_PRELOADED = [
    "xdist.plugin",
    "pytest_benchmark.plugin",
    "pytest_raytrain.throughput",
    "pytest_raytrain.plugin.runtest_hooks",
    "pytest_raytrain.plugin.input_hooks",
    "pytest_raytrain.plugin.output.reporting_hooks",
    "pytest_raytrain.plugin.comparing.comparisons",
    "pytest_raytrain.plugin.comparing.against_hooks",
]


def run(arguments, timeout_s):
    """Uses this process's environment and folder, and returns the exit status and the output."""
    import_path = [os.getcwd(), *_start_server()]  # noqa: PTH109
    with tempfile.NamedTemporaryFile() as output:
        process = multiprocessing.get_context("forkserver").Process(
            target=_be_pytest, args=[arguments, dict(os.environ), import_path, output.name]
        )
        process.start()
        try:
            process.join(timeout_s)
            assert not process.is_alive(), f"pytest did not end in {timeout_s} s"
        finally:
            process.kill()
            process.join()
            print(text := output.read().decode())
    return process.exitcode, text


@functools.cache
def _start_server():
    """Returns the import path of a new Python, which lacks the folders of our own tests."""
    forkserver.set_forkserver_preload(_PRELOADED)
    # A library's threads would be missing in a fork, and the user's folder could shadow a module.
    threads = os.environ.get("OMP_NUM_THREADS", "1")
    with environment({"OMP_NUM_THREADS": threads, "PYTHONSAFEPATH": "1"}):
        forkserver.ensure_running()
    code = "import json, sys; print(json.dumps(sys.path))"
    return json.loads(subprocess.check_output([sys.executable, "-P", "-c", code]))


def _be_pytest(arguments, env, import_path, output):
    del sys.modules[__name__]  # A run of this repo's perf_tests would take it for the user's code.
    gc.freeze()
    os.setsid()
    file = os.open(output, os.O_WRONLY)
    os.dup2(file, 1)
    os.dup2(file, 2)
    os.close(file)
    os.environ.clear()
    os.environ.update(env)
    # As the pytest command, it would give its sides the variables that the server started with.
    sys.argv, sys.path[:], tempfile.tempdir = ["-c", *arguments], import_path, None
    multiprocessing.set_start_method(None, force=True)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
    AssertionRewritingHook._warn_already_imported = lambda *_: None
    try:
        sys.exit(int(pytest.main(arguments)))
    finally:
        atexit._run_exitfuncs()  # multiprocessing ends its children without them.


# The product shows the user's frames at a hang, and takes a name in brackets for a library's.
_be_pytest.__code__ = _be_pytest.__code__.replace(co_filename="<inner pytest>")
