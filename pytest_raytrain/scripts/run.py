"""Follows one run of a script from pytest's process."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.stacks.samples import Sample
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting
from pytest_raytrain.scripts.messages import (
    Ended,
    Launch,
    News,
    Order,
    Progress,
    Refused,
    Started,
    Warned,
)
from pytest_raytrain.scripts.stage import Stage

T = TypeVar("T")

_POLL_S = 0.1
_log = logging.getLogger(__name__)


class RunningScript:
    def __init__(
        self, stage: Stage, launch: Launch, process: subprocess.Popen[bytes], server: socket.socket
    ) -> None:
        self.progress = Progress()
        self.ended: Ended | None = None
        self.samples: Counter[Sample] = Counter()
        """Whoever takes these samples also clears them."""
        self._stage, self._launch, self._process, self._server = stage, launch, process, server
        self._connection: Connection | None = None
        self._pid: int | None = None
        self._sightings: dict[str, Sighting] = {}

    @property
    def sightings(self) -> list[Sighting]:
        return list(self._sightings.values())

    @property
    def status(self) -> int:
        """Once the process has ended, this is its exit status as a shell gives it."""
        status = self._process.returncode or 0
        return status if status >= 0 else 128 - status

    def order(self, order: Order) -> None:
        assert self._connection
        with contextlib.suppress(OSError):  # The next `receive` tells of its death.
            self._connection.send(order)

    def receive(self, seconds: float = _POLL_S) -> News | None:
        """Once the script has ended, this returns its `Ended` at once."""
        if self.ended:
            return self.ended
        has_exited = self._process.poll() is not None
        if news := self._read(0 if has_exited else seconds):
            self._note(news)
        elif has_exited:
            news = self.ended = Ended(f"ended abruptly, with status {self._process.returncode}.")
        elif trouble := self._stage.trouble():
            raise RaytrainError(trouble)
        return news

    def wait_for(
        self, *kinds: type[T], meanwhile: Callable[[News], None] | None = None
    ) -> T | Ended:
        """Passes all earlier news to `meanwhile`. Raises RaytrainError if the script fails."""
        while True:
            news = self.receive()
            self.check(news)
            if isinstance(news, kinds) or isinstance(news, Ended):  # noqa: SIM101
                return news
            if news and meanwhile:
                meanwhile(news)

    def check(self, news: News | None) -> None:
        if isinstance(news, Refused):
            raise RaytrainError(news.reason)
        if isinstance(news, Ended) and news.failure:
            raise RaytrainError(self.failure(news.failure))

    def failure(self, text: str) -> str:
        text = f"{self._launch.target.name} {self._stage.at_home(text)}"
        refusal = self._stage.refusal()
        return f"{text}\n{refusal}" if refusal and refusal not in text else text

    def send_signal(self, number: int) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid or self._process.pid, number)

    def wait_for_exit(self, seconds: float, is_urgent: Callable[[], bool] = lambda: False) -> bool:
        """Lets the script's exit handlers run, and drops its news. Returns whether it exited."""
        end = monotonic() + seconds
        while self._process.poll() is None and monotonic() < end and not is_urgent():
            if isinstance(news := self._read(_POLL_S / 5), Ended):
                self.ended = self.ended or news
        return self._process.poll() is not None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _read(self, seconds: float) -> News | None:
        source = self._connection or self._server
        if self._connection and self._connection.closed:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        elif wait([source], seconds):
            try:
                if self._connection:
                    news: News = self._connection.recv()
                    return news
                self._connection = Connection(self._server.accept()[0].detach())
                self._connection.send(self._launch)
            except (EOFError, OSError):
                self.close()
        return None

    def _note(self, news: News) -> None:
        at_home = self._stage.at_home
        if isinstance(news, Started):
            self._pid = news.pid
        elif isinstance(news, Warned):
            _log.warning("%s", news.text)
        elif isinstance(news, Ended):
            self.ended = news
        elif isinstance(news, Progress):
            place = news.place and (at_home(news.place[0]), news.place[1])
            self.progress = replace(news, place=place)
            for sighting in news.sightings:
                file = sighting.execution.file
                lines = {name: at_home(at) for name, at in sighting.execution.stage_lines.items()}
                execution = replace(
                    sighting.execution, file=file and at_home(file), stage_lines=lines
                )
                self._sightings[sighting.id] = replace(sighting, execution=execution)
            for sample, seconds in news.samples.items():
                calls = tuple(call._replace(file=at_home(call.file)) for call in sample.calls)
                self.samples[sample._replace(calls=calls)] += seconds  # type: ignore[assignment]


@contextlib.contextmanager
def running(stage: Stage, launch: Launch) -> Iterator[RunningScript]:
    address = stage.folder / "script"
    address.unlink(missing_ok=True)
    with (
        socket.create_server(str(address), family=socket.AF_UNIX) as server,
        stage.started(address) as process,
        contextlib.closing(RunningScript(stage, launch, process, server)) as run,
    ):
        yield run


def end(run: RunningScript, seconds: float, is_urgent: Callable[[], bool] = lambda: False) -> bool:
    """Waits for a script that has been told to end, and returns whether it had to be killed."""
    if run.wait_for_exit(seconds, is_urgent):
        return False
    run.send_signal(signal.SIGKILL)
    run.wait_for_exit(seconds)
    return True
