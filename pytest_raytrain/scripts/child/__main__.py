"""Runs a script as `__main__`, and tells pytest what it does. Its argument is pytest's socket."""

import logging
import os
import signal
import sys
import traceback
from itertools import pairwise

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.stacks.samples import in_block
from pytest_raytrain.process.unwinding import until_cut_short
from pytest_raytrain.process.user_code import is_library
from pytest_raytrain.results.redaction import redacted, secret_variables
from pytest_raytrain.scripts.child.line import Line
from pytest_raytrain.scripts.child.watching import Watching
from pytest_raytrain.scripts.messages import Ended
from pytest_raytrain.train.failures import worker_tracebacks

_INTERRUPTED = 128 + signal.SIGINT


def main(address: str) -> object:
    """Returns what Python would exit with."""
    line = Line(address)
    our_log = logging.getLogger("pytest_raytrain")
    our_log.addHandler(line)
    our_log.propagate = False
    # A shell starts a background job with this signal ignored, and it is how a run is ended.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path[:0] = [folder for folder in line.launch.import_path if folder not in sys.path]
    watching, failure = Watching(line), None
    status: object = 0
    try:
        with watching.script(), in_block("step"), until_cut_short():
            line.launch.target.run_as_main()
    except SystemExit as ending:
        status = ending.code
        if status:
            failure = f"exited with {status!r}, given the arguments {line.launch.target.args}."
    except KeyboardInterrupt:
        status, failure = _INTERRUPTED, "was interrupted."
    except BaseException as error:
        _show(error)
        status, failure = 1, f"failed:\n{_described(error)}"
    # The script may have set variables of its own, as `load_dotenv` does.
    variables = watching.connecting.workers_variables if watching.connecting else {}
    options = dict(pairwise(word for arg in line.launch.target.args for word in arg.split("=", 1)))
    secrets = secret_variables({**options, **os.environ}) | secret_variables(variables)
    line.send(Ended(failure and redacted(failure, secrets)))
    return status


def _show(error: BaseException) -> None:
    """Prints the traceback as Python does, from the script's own first frame."""
    entry = error.__traceback__
    while entry and is_library(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    if not isinstance(error, RaytrainError):
        sys.excepthook(type(error), error.with_traceback(entry), entry)


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    users_frames = [frame for frame in frames if not is_library(frame.filename)]
    stack = "".join(traceback.format_list(users_frames))
    if isinstance(error, RaytrainError):
        return "\n".join([f"{stack}{error}", *getattr(error, "__notes__", ())])
    return (
        worker_tracebacks(error) or stack + "".join(traceback.format_exception_only(error)).strip()
    )


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1]))
