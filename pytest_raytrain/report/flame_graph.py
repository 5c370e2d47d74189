"""The boxes of a test's flame graph. Where both sides were profiled, it is differential. Pure."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_raytrain.explain.hot_spots import Side, sides
from pytest_raytrain.model.profile import Stack
from pytest_raytrain.model.result import Result
from pytest_raytrain.text import duration_scale, number, per_row

_NARROWEST = 0.003
_DEEPEST = 30


@dataclass(frozen=True)
class Box:
    name: str
    details: str
    depth: int
    left: float
    width: float
    """These two are parts of the whole width."""
    heat: float
    """The gain of its own time, from -1 to 1."""
    idles: bool


@dataclass
class _Node:
    before: float = 0.0
    now: float = 0.0
    own_gain: float = 0.0
    busy: bool = False
    children: dict[tuple[str, str], "_Node"] = field(default_factory=lambda: defaultdict(_Node))


def boxes(result: Result) -> list[Box]:
    """A box is as wide as its time a row is now, and its callees hang below it."""
    before, now = sides(result)
    if now is None:
        return []
    root = _Node()
    for side in filter(None, (before, now)):
        for stack in side.profile.stacks:
            _add(root, stack, side, is_now=side is now)
    if not root.now:
        return []
    # Without a slowdown, mere noise would get the full colour.
    hottest = max(now.s_per_row / 10, *(abs(one.own_gain) for one in _all(root) if one.busy), 0.0)

    def below(node: _Node, depth: int, left: float) -> Iterator[Box]:
        for (file, name), one in sorted(node.children.items()):
            if (width := one.now / root.now) >= _NARROWEST and depth < _DEEPEST:
                factor, unit = duration_scale(one.now)
                was = f"{number(one.before * factor)} → " if before else ""
                figure = f"{was}{number(one.now * factor)} {unit} {per_row(result.figures.unit)}"
                heat = one.own_gain / hottest if before and one.busy else 0.0
                details = f"{file} {name}: {figure}".strip()
                yield Box(name, details, depth, left, width, heat, not one.busy)
                yield from below(one, depth + 1, left)
            left += width

    return list(below(root, 0, 0.0))


def _add(root: _Node, stack: Stack, side: Side, *, is_now: bool) -> None:
    path, seconds, is_busy = [root], side.cost([stack]), stack.role != "idles"
    for line in stack.lines:
        path.append(path[-1].children[line.owner])
    if stack.library:
        path.append(path[-1].children["", stack.library])
    for node in path:
        node.busy |= is_busy
        if is_now:
            node.now += seconds
        else:
            node.before += seconds
    if is_busy:
        path[-1].own_gain += seconds if is_now else -seconds


def _all(node: _Node) -> Iterator[_Node]:
    yield node
    for child in node.children.values():
        yield from _all(child)
