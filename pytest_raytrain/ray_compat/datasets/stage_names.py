"""Names the stages of an execution, and finds the user's line that added each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_raytrain.ray_compat.datasets.lines import LINES, line_of


def named_parts(executor: Any) -> Iterator[tuple[Any, list[str], list[Any]]]:
    """Yields each part of an operator that Ray times, with its fused stages and its blocks."""
    named: Counter[str] = Counter()
    for operator in executor._topology:
        if type(operator).__name__ == "LimitOperator":
            continue  # It passes on its input's blocks, with the time that made them.
        for title, blocks in operator.get_stats().items():
            # The `map` and the `reduce` of a shuffle have a title each.
            last_stage = operator.name.rpartition("->")[2]
            if not (operator.name.startswith(title) or title.startswith(last_stage)):
                title = f"{last_stage} {title}"
            yield operator, [_numbered(name, named) for name in title.split("->")], blocks


def _numbered(name: str, named: Counter[str]) -> str:
    named[name] += 1
    return name if named[name] == 1 else f"{name} #{named[name]}"


def without_splitting(names: Sequence[str]) -> list[str]:
    """Whether Ray adds this step, and with what number, depends on the cluster."""
    return [name for name in names if not name.startswith("SplitBlocks(")]


@LINES.or_else(None)
def lines_of_stages(executor: Any) -> dict[str, str]:
    lines: dict[str, str] = {}
    for operator, names, _ in named_parts(executor):
        # The line of a read adds its listing too.
        owner = operator.output_dependencies[0] if operator.name == "ListFiles" else operator
        names, steps = without_splitting(names), owner._logical_operators
        if len(steps) == len(names) or owner is not operator:
            found = zip(names, map(line_of, steps), strict=False)
            lines |= {name: line for name, line in found if line}
    return lines
