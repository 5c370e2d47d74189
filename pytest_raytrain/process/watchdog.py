"""Turns a wait that cannot end into an error."""

import contextlib
import inspect
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.stacks.hangs import LONGER
from pytest_raytrain.process.stacks.whereabouts import own_code

Check = Callable[[], str | None]
"""A check returns the reason to stop waiting, or None."""

_POLL_S = 0.25
_REPEAT_S = 5
_ATTEMPTS = 12
# SIGALRM belongs to pytest-timeout, and SIGUSR1 to job schedulers.
_SIGNAL = signal.SIGUSR2


def deadline(seconds: float, what: str, explain: Callable[[], str] = lambda: LONGER) -> Check:
    end = monotonic() + seconds
    message = f"{what} did not finish in {seconds:g} s. "
    return lambda: message + explain() if monotonic() > end else None


@contextlib.contextmanager
def watch(check: Check, give_up: Callable[[str], None] | None = None) -> Iterator[None]:
    """Polls `check` beside the block, and raises its reason from wherever the block is waiting.

    `give_up` is called if the block is still waiting a minute later, as native code may be.
    """
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread can be interrupted.
        return
    done = threading.Event()
    reasons: list[str] = []
    places: list[str] = []
    outer = signal.getsignal(_SIGNAL)

    def interrupt(number: int, frame: FrameType | None) -> None:
        if reasons and not done.is_set() and _is_in_the_block(frame):
            places.append(own_code(traceback.extract_stack(frame)))
            # Ray's blocking calls let this one exception through, and keep waiting on any other.
            raise KeyboardInterrupt
        if callable(outer):
            outer(number, frame)

    def poll() -> None:
        while not reasons:
            if done.wait(_POLL_S):
                return
            if reason := check():
                reasons.append(reason)
        for _ in range(_ATTEMPTS):
            if not done.is_set():
                signal.pthread_kill(main, _SIGNAL)
            if done.wait(_REPEAT_S):
                return
        if give_up:
            give_up(reasons[0])

    main = threading.get_ident()
    thread = threading.Thread(target=poll, name="raytrain-watchdog", daemon=True)
    signal.signal(_SIGNAL, interrupt)
    thread.start()
    try:
        yield
    except KeyboardInterrupt:
        if not places:
            raise
    except Exception:
        # The check itself may have ended the wait, by taking away what it was for.
        done.set()
        thread.join(_REPEAT_S)
        if not reasons:
            raise
    finally:
        done.set()
        thread.join(_REPEAT_S)
        signal.signal(_SIGNAL, outer)
    if reasons:
        where = f"\nThe test was waiting in:\n{places[0]}" if places and places[0] else ""
        raise RaytrainError(reasons[0] + where)


def _is_in_the_block(frame: FrameType | None) -> bool:
    """An interrupt that came while `watch` is entered or left would escape it, and end the run.

    That is likely where the check itself ends the wait. A signal that is passed over is sent again.
    """
    if frame and frame.f_code.co_filename == contextlib.__file__:
        return False
    code_of_watch = inspect.unwrap(watch).__code__
    return all(caller.f_code is not code_of_watch for caller, _ in traceback.walk_stack(frame))
