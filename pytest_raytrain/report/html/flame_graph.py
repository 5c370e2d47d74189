"""The boxes of a test's flame graph, which is differential if both sides were profiled."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_raytrain.explain.hot_spots import Side, sides
from pytest_raytrain.model.result import Result
from pytest_raytrain.text import duration_scale, number, per_row

_NARROWEST = 0.003
_DEEPEST = 30
# A path has the file and the function of each call, from the outermost.
_Path = tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class Box:
    name: str
    details: str
    depth: int
    left: float
    width: float
    """`left` and `width` are fractions of the graph's width."""
    heat: float
    """This is the growth of the time in the function's own code, from -1 to 1."""
    idles: bool


@dataclass
class _Cost:
    """The seconds that a row spends on one path, with all that its last function calls."""

    total: float = 0.0
    in_own_code: float = 0.0
    is_busy: bool = False


def boxes(result: Result) -> Iterator[Box]:
    """A box is as wide as its function's time for a row is now, and its callees hang below it."""
    side_before, side_now = sides(result)
    before, now = _costs(side_before), _costs(side_now)
    if side_now is None or not (whole := now[()].total):
        return
    gains = {path: now[path].in_own_code - before[path].in_own_code for path in now | before}
    # Without this floor, mere noise would get the full colour where nothing has slowed.
    hottest = max(side_now.s_per_row / 10, *map(abs, gains.values()))
    next_left: dict[_Path, float] = {(): 0.0}
    for path in sorted(now)[1:]:  # Each comes after its caller, and the first is the empty one.
        caller, (file, name) = path[:-1], path[-1]
        left, width = next_left[caller], now[path].total / whole
        next_left[path], next_left[caller] = left, left + width
        if width < _NARROWEST or len(path) > _DEEPEST:
            continue
        factor, unit = duration_scale(now[path].total)
        was = f"{number(before[path].total * factor)} → " if side_before else ""
        figure = f"{was}{number(now[path].total * factor)} {unit} {per_row(result.figures.unit)}"
        yield Box(
            name=name,
            details=f"{file} {name}: {figure}".strip(),
            depth=len(caller),
            left=left,
            width=width,
            heat=gains[path] / hottest if side_before else 0.0,
            idles=not (now[path].is_busy or before[path].is_busy),
        )


def _costs(side: Side | None) -> dict[_Path, _Cost]:
    costs: dict[_Path, _Cost] = defaultdict(_Cost)
    if side is None:
        return costs
    for stack in side.profile.stacks:
        path = tuple(line.owner for line in stack.lines)
        if stack.library:
            path += (("", stack.library),)
        seconds, is_busy = side.cost([stack]), stack.role != "idles"
        for length in range(len(path) + 1):
            costs[path[:length]].total += seconds
            costs[path[:length]].is_busy |= is_busy
        if is_busy:
            costs[path].in_own_code += seconds
    return costs
