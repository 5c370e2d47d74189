"""The instrument that makes a profile of the rounds after the warm-up."""

import linecache
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_raytrain.measure.executions import relative_to
from pytest_raytrain.measure.instruments import Instrument, Readings
from pytest_raytrain.measure.records import RunRecord
from pytest_raytrain.model.profile import Line, Profile, Stack
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.stacks.samples import Call, Sample
from pytest_raytrain.text import printable

_SPAN_S = 0.75
# Six seconds are 600 samples of a thread, which tell a twentieth of its time from none.
_ENOUGH_S, _ENOUGH_ROUNDS, _LONGEST_S = 6, 3, 12
_MOST_STACKS = 300
_COMPREHENSION = re.compile(r"(\.<locals>)?\.<(listcomp|dictcomp|setcomp|genexpr)>")


class Collector(Protocol):
    def take(self) -> Mapping[Sample, float]: ...

    def close(self) -> None: ...


@dataclass
class _Span:
    seconds: float = 0.0
    samples: Counter[Sample] = field(default_factory=Counter)


class Profiler(Instrument):
    def __init__(self, collector: Collector, root: Path) -> None:
        self._collector, self._root = collector, root
        self._lock = threading.Lock()
        self._spans: list[_Span] = []
        """The first span is the warm-up."""
        self._since = self._warm_since = 0.0

    def start(self) -> None:
        self._collector.take()
        self._since = monotonic()

    def stop(self, rounds: int = 1) -> Readings:
        samples, since, self._since = self._collector.take(), self._since, monotonic()
        with self._lock:
            self._warm_since = self._warm_since or self._since
            if len(self._spans) < 2 or self._spans[-1].seconds >= _SPAN_S:
                self._spans.append(_Span())
            self._spans[-1].seconds += self._since - since
            self._spans[-1].samples.update(samples)
        return Readings()

    def restart(self) -> Readings:
        return self.stop()

    def close(self) -> None:
        self._collector.close()

    def enough(self, records: Sequence[RunRecord]) -> bool:
        seconds = [round_.seconds for record in records for round_ in record.run.rounds]
        sampled = sum(seconds) >= _ENOUGH_S and len(seconds) >= _ENOUGH_ROUNDS
        # Each further fit would bring a warm-up of its own.
        return sampled or bool(records[-1].fit) or monotonic() - self._warm_since >= _LONGEST_S

    def profile(self) -> Profile | None:
        with self._lock:
            spans = [span for span in self._spans[1:] or self._spans if span.seconds > 0]
        if len(spans) > 1 and spans[-1].seconds < _SPAN_S / 2:
            del spans[-1]
        totals = sum((span.samples for span in spans), Counter[Sample]())
        stacks = [
            Stack(
                lines=self._lines(sample.calls),
                library=printable(sample.library),
                stage=printable(sample.stage),
                role=sample.role,
                seconds=[round(float(span.samples[sample]), 4) for span in spans],
            )
            for sample, _ in totals.most_common(_MOST_STACKS)
        ]
        return Profile(spans=[span.seconds for span in spans], stacks=stacks) if stacks else None

    def _lines(self, calls: Sequence[Call]) -> list[Line]:
        """A comprehension counts as its function, as it does anyway from Python 3.12 on."""
        lines: list[Line] = []
        for call in calls:
            file = relative_to(self._root, call.file)
            line = Line(
                file=printable(file),
                line=call.line,
                function=_COMPREHENSION.sub("", call.function),
                source=printable(linecache.getline(str(self._root / file), call.line).strip()),
            )
            if lines and line.function != call.function and lines[-1].owner == line.owner:
                lines.pop()
            lines.append(line)
        return lines
