"""A live side's end of the comparison: it says where it stands, and waits to be told to go on."""

import contextlib
import time
from collections.abc import Callable
from multiprocessing.connection import Client

from pytest_raytrain.compare.protocol import Note
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.gate.model import FIT, Measurement
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.cuda import torch_cuda
from pytest_raytrain.results.result import Result
from pytest_raytrain.text import map_strings

_SIGNAL_S = 5


class TurnClient:
    def __init__(self, address: str, at_home: Callable[[str], str]) -> None:
        """`at_home` turns a path into this side's tree into the working tree's."""
        self._at_home = at_home
        self._connection = Client(address, "AF_UNIX")
        self._kind = ""
        self._since = 0.0

    def close(self) -> None:
        self._connection.close()

    def may_begin(self, test: str) -> bool:
        return self._ask(Note(at="test", test=test)) != "drop"

    def join(self, result: Result, kind: str, *, repeats: bool) -> bool:
        self._kind, self._since = kind, monotonic()
        note = Note(at="measuring", result=result.model_dump_json(), kind=kind, repeats=repeats)
        if (word := self._ask(note)) == "drop":
            raise RaytrainError("The comparison does not need this measurement.")
        return word == "go"

    def rounds_ended(self, count: int, readings: Readings) -> None:
        if self._kind == FIT and count > 0:
            since, self._since = self._since, monotonic()
            machine = readings.machine.model_dump_json() if readings.machine else None
            note = Note(at="fitting", rounds=count, seconds=self._since - since, machine=machine)
            with contextlib.suppress(OSError):
                self._connection.send_bytes(note.model_dump_json().encode())

    def enough(self, now: Measurement, skipped: int) -> bool:
        now = now.but(work=map_strings(now.work, self._at_home))
        note = Note(at="rounds", measurement=now.model_dump_json(), skipped=skipped)
        return self._ask(note) != "go"

    def _ask(self, note: Note) -> str:
        note.holds_gpu = torch_cuda() is not None
        try:
            self._connection.send_bytes(note.model_dump_json().encode())
            return self._connection.recv_bytes().decode()
        except (EOFError, OSError):
            # Our supervisor is about to interrupt us, and must not meet a teardown under way.
            time.sleep(_SIGNAL_S)
            raise KeyboardInterrupt("The comparison has ended") from None
