"""Adds up the parts of a count, and makes its record."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pytest_raytrain.measure.executions import relative_to
from pytest_raytrain.measure.metrics import stored
from pytest_raytrain.model.measurement import Count, CountPlace

# A model has hundreds of places, and a baseline is to stay small.
_MOST_PLACES = 24


@dataclass
class Total:
    value: float = 0.0
    error: float = 0.0
    by_place: dict[str, dict[str | None, float]] = field(default_factory=dict)
    """Each place has its part by the user's line."""
    only_with: str | None = None

    def show(self, place: str, line: str | None, value: float) -> None:
        """Adds to a place's figure, and leaves the total as it is."""
        lines = self.by_place.setdefault(place, defaultdict(float))
        lines[line] += value

    def add(self, place: str, line: str | None, value: float) -> None:
        self.show(place, line, value)
        self.value += value

    def as_count(self, rows: float) -> Count:
        """The total is that of so many rows."""
        values = {place: sum(lines.values()) for place, lines in self.by_place.items()}
        kept = set(sorted(values, key=values.__getitem__, reverse=True)[:_MOST_PLACES])
        places = {
            place: CountPlace(value=stored(values[place] / rows), line=max(lines, key=lines.get))  # type: ignore[arg-type]
            for place, lines in self.by_place.items()
            if place in kept and values[place]
        }
        return Count(
            value=stored(self.value / rows),
            rows=max(1, round(rows)),
            error=stored(self.error / rows) or None,
            only_with=self.only_with,
            places=places,
        )


Totals = defaultdict[str, Total]


def new_totals() -> Totals:
    return defaultdict(Total)


def relative_error(samples: Sequence[tuple[float, float]]) -> float:
    """Returns the standard error of a sum over a sum, as a part of it. A sample has one of each."""
    amount, rows = sum(part for part, _ in samples), sum(part for _, part in samples)
    if len(samples) < 2 or not (amount and rows):
        return 0.0
    squares = sum((part - amount * part_rows / rows) ** 2 for part, part_rows in samples)
    return math.sqrt(squares * len(samples) / (len(samples) - 1)) / amount


def with_relative_lines(
    counts: Mapping[str, Count], root: Path, at_home: Callable[[str], str]
) -> dict[str, Count]:
    def shortened(line: str) -> str:
        """A baseline holds no absolute path, so a file outside the project has only its name."""
        path = PurePath(relative_to(root, at_home(line)))
        return path.name if path.is_absolute() else str(path)

    def relative(place: CountPlace) -> CountPlace:
        lines = place.line.split(" and ") if place.line else []
        return place.but(line=" and ".join(map(shortened, lines)) or None)

    return {
        name: count.but(places={key: relative(place) for key, place in count.places.items()})
        for name, count in counts.items()
    }
