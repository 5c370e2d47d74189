"""Calls a stage by the user's line that added it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pytest_raytrain.model.executions import Execution
from pytest_raytrain.report.script import without_settings

_NUMBER = re.compile(r" #\d+$")


def is_numbered(stage: str) -> bool:
    """Returns whether only a number, which tells the user nothing, sets it apart from another."""
    return _NUMBER.search(stage) is not None


def with_line(stage: str, executions: Sequence[Execution]) -> str:
    """Returns "ListFiles at job.py:7" for "ListFiles #2", or Ray's name if no line is known."""
    lines: dict[str, set[str]] = defaultdict(set)
    for execution in executions:
        for name, line in execution.stage_lines.items():
            lines[name].add(line)
    if stage not in lines:
        return stage
    short = _short(stage)
    # The number stays where one line added two such stages.
    has_twin = any(
        name != stage and _short(name) == short and lines[name] == lines[stage] for name in lines
    )
    return f"{stage if has_twin else short} at {' and '.join(sorted(lines[stage]))}"


def _short(stage: str) -> str:
    return without_settings(_NUMBER.sub("", stage))
