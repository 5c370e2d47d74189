"""The changes of a test's counts in words."""

from collections.abc import Iterator, Mapping

from pytest_raytrain.gate.counts import CountChange, PlaceChange
from pytest_raytrain.model.counts import COUNTS, NEGLIGIBLE, PIPELINE_RUNS
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.result import CountResult
from pytest_raytrain.text import number, per_row, percent, told_apart

UNTIMED = (
    "--raytrain-counts timed nothing, so it cannot see a line that only got slower. "
    "For that, run without it."
)


def failure_lines(changes: Mapping[str, CountChange], unit: str) -> Iterator[str]:
    """Gives the first count that has regressed in full, and each other one in a line."""
    (name, change), *others = (item for item in changes.items() if item[1].has_regressed)
    what = "The same pipeline runs more often" if name == PIPELINE_RUNS else "The work has grown"
    figures = _figures(name, change.before, change.now, unit)
    yield (
        f"{what}: {name} went from {figures} ({_growth(change.before, change.now)}); "
        f"the tolerance is {change.tolerance:.0%}."
    )
    if place := change.place:
        yield f"  place     {_place_with_figures(name, place, unit)}"
    for name, change in others:
        where = f", most in {place_text(name, change.place)}" if change.place else ""
        yield f"  also      {name}: {_figures(name, change.before, change.now, unit)}{where}"


def how_to_loosen(name: str) -> str:
    return f'To give a count more room, mark the test with metrics={{"{name}": Gate(tolerance=…)}}.'


def place_text(name: str, place: PlaceChange) -> str:
    if place.line is None:
        return place.name
    return f"{place.name}{', run by' if name == PIPELINE_RUNS else ' at'} {place.line}"


def is_shown(change: CountChange) -> bool:
    return change.has_regressed or (change.is_sure and abs(change.growth) >= NEGLIGIBLE)


def cause_texts(changes: Mapping[str, CountChange], unit: str) -> list[str]:
    """Returns the first count of each library that has grown, as a part of a drop's cause."""
    texts: dict[str, str] = {}
    for name, change in changes.items():
        if is_shown(change) and change.growth > 0 and change.place:
            text = f"{name} {_growth(change.before, change.now)}"
            if name == PIPELINE_RUNS:
                text = "the same pipeline runs more often"
            place = _place_with_figures(name, change.place, unit)
            texts.setdefault(COUNTS[name].library, f"{text}, in {place}")
    return list(texts.values())


def changed_text(counts: Mapping[str, CountResult]) -> str | None:
    """Returns a clause on the counts that have changed, for a test that has not failed for them."""
    texts = [
        f"{name} {_growth(count.baseline, count.value)} in {count.place}"
        for name, count in counts.items()
        if count.place and count.baseline is not None
    ]
    return f"counts: {', '.join(texts)}" if texts else None


def cells(counts: Mapping[str, CountResult]) -> dict[str, str]:
    """Returns the cells of a test's row in the table of a run that timed nothing."""
    compared = {name: count for name, count in counts.items() if count.baseline is not None}
    moved = [(name, count) for name, count in compared.items() if count.place]
    largest = "none" if compared else ""
    if moved:
        name, count = max(moved, key=lambda item: (item[1].verdict != "ok", _size(item[1])))
        largest = f"{name} {_growth(count.baseline or 0.0, count.value)}"
    return {"counts": str(len(counts)), "largest change": largest}


def not_compared(
    before: Measurement | None, now: Measurement, changes: Mapping[str, CountChange]
) -> str | None:
    """Says which counts of a run that timed nothing had none to be compared with."""
    if before is None:
        return None
    if before.counts is None and now.counts:
        return "the baseline has no counts"
    if not (before.counts or now.counts):
        return "none of its work can be counted, so only its rows and checks were compared"
    both = [name for name in COUNTS if name in (before.counts or {}) | (now.counts or {})]
    missing = [name for name in both if name not in changes and not _is_zero(name, before, now)]
    return f"not compared: {', '.join(missing)}" if missing else None


def _is_zero(name: str, *sides: Measurement) -> bool:
    return not any(count.value for side in sides if (count := (side.counts or {}).get(name)))


def _size(count: CountResult) -> float:
    return abs(count.value / count.baseline - 1) if count.baseline else float("inf")


def _growth(before: float, now: float) -> str:
    if not before:
        return "new"
    return f"{number(now / before)}×" if now >= 2 * before else percent(now / before - 1)


def _figures(name: str, before: float, now: float, unit: str) -> str:
    return f"{' to '.join(told_apart(before, now))} {unit_of(name, unit)}"


def unit_of(name: str, unit: str) -> str:
    return COUNTS[name].unit + ("" if name == PIPELINE_RUNS else f" {per_row(unit)}")


def _place_with_figures(name: str, place: PlaceChange, unit: str) -> str:
    figures = f"now {number(place.now)}"
    if place.before is not None:
        figures = " → ".join(told_apart(place.before, place.now))
    return f"{place_text(name, place)}: {figures} {unit_of(name, unit)}"
