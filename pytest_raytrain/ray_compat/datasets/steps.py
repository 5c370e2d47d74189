"""Follows each step of a dataset as the user wrote it, whichever of them Ray then fuses."""

import copy
import inspect
import pickle
import uuid
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from pytest_raytrain.process.tensors.work import TensorStep
from pytest_raytrain.ray_compat.datasets.in_tasks import TENSORS, counting_calls, counting_rows
from pytest_raytrain.ray_compat.datasets.lines import line_of
from pytest_raytrain.ray_compat.datasets.mail import MAIL, of_this_job
from pytest_raytrain.ray_compat.datasets.tallies import TALLIES
from pytest_raytrain.ray_compat.feature import Feature, if_told
from pytest_raytrain.text import printable

_LOGICAL = "ray.data._internal.logical.operators"
STEPS = Feature(
    "the counts of Ray Data's operators",
    users_map=f"{_LOGICAL}.map_operator:AbstractUDFMap",
    shuffle=f"{_LOGICAL}.all_to_all_operator:AbstractAllToAll",
)

StepKind = Literal["read", "memory", "map", "write", "shuffle", "merge", "limit", "count", "other"]
"""A shuffle gives the rows that it takes, and a merge does not. Any `other` step moves no data."""
# Not every release of Ray has all of these, so they go by their names.
_KINDS: dict[str, StepKind] = {
    **dict.fromkeys(("Read", "ReadFiles"), "read"),
    **dict.fromkeys(("Aggregate", "Join", "TopN"), "merge"),
    "Project": "map",
    "Write": "write",
    "Limit": "limit",
    "Count": "count",
    **dict.fromkeys(("ListFiles", "RandomizeBlocks"), "other"),
}


class Flow(NamedTuple):
    """What went through a step in one task."""

    rows_in: int
    rows_out: int
    bytes_out: int


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    kind: StepKind
    line: str | None = None
    digest: str = ""
    """It is the same in each execution of this step on the same source."""
    inputs: list[int] = field(default_factory=list)
    """These are the positions of the steps that feed it, which all come before it."""
    flows: list[Flow] = field(default_factory=list)
    is_sample: bool = False
    """Whether it may have had further tasks than those of `flows`."""
    limit: int | None = None
    shares_rows: bool = False
    """Whether each of its inputs gives only a part of its rows, as in a union."""
    tensor_steps: list[TensorStep] = field(default_factory=list)
    """These are the first calls of the user's function."""
    batch_rows: int | None = 1
    """It is None where a call takes a block, whose size follows the cluster's cores."""


class StepTallies:
    """The steps of one execution, each counted inside its first `most_tasks` tasks."""

    def __init__(self, most_tasks: float) -> None:
        self._most_tasks = most_tasks
        self._prefix = of_this_job(f"steps/{uuid.uuid4().hex}")
        self._planned: list[Step] = []
        self._positions: dict[int, int] = {}
        self._shared: dict[Any, Any] = {}

    @STEPS.or_else(None)
    def with_counted_calls(self, logical: Any) -> Any:
        """Returns a copy of a step that Ray is about to plan, or None if it calls no function."""
        self._shared = {}
        function = logical.fn if isinstance(logical, STEPS.users_map) else None
        call = function.__call__ if inspect.isclass(function) else function
        if not call or inspect.iscoroutinefunction(call) or inspect.isasyncgenfunction(call):
            return None
        counted = copy.copy(logical)
        is_batch = _takes_batches(logical)
        object.__setattr__(counted, "fn", counting_calls(function, self._shared, is_batch))
        return counted

    @STEPS.or_else(None)
    def planned(self, physical: Any, logical: Any, digest: str) -> None:
        kind, position = _kind_of(logical), len(self._planned)
        self._positions[id(logical)] = position
        inputs = [self._positions[id(step)] for step in logical.input_dependencies]
        step = Step(
            name=printable(logical.name),
            kind=kind,
            line=line_of(logical),
            digest=digest,
            inputs=inputs,
            limit=logical.limit if kind == "limit" else None,
            shares_rows=type(logical).__name__ in ("Union", "Mix"),
            batch_rows=_batch_rows(logical),
        )
        if kind == "memory":
            flows = [
                Flow(0, part.num_rows() or 0, part.size_bytes()) for part in logical.input_data
            ]
            step = replace(step, flows=flows)
        elif kind in ("read", "map", "write"):
            self._count_in_tasks(physical, f"{self._prefix}{position}/", takes_rows=kind != "read")
        self._planned.append(step)

    def _count_in_tasks(self, physical: Any, prefix: str, *, takes_rows: bool) -> None:
        transform = physical.get_map_transformer().get_transform_fns()[0]
        own_name = f"_{transform._input_type.name.lower()}_fn"
        name = "_fn" if if_told(transform, "_fn") else own_name
        taking, giving = counting_rows(
            getattr(transform, name),
            transform._post_process,
            self._shared,
            prefix=prefix,
            most_tasks=self._most_tasks,
            takes=transform._input_type.name if takes_rows else None,
            put_name=MAIL.names["put"],
            accessor_name=TALLIES.names["blocks"],
        )
        setattr(transform, name, taking)
        transform._post_process = giving

    @MAIL.or_else(None)
    def steps(self, *, is_last: bool) -> list[Step]:
        """Returns the steps with what their tasks have posted so far."""
        flows: list[dict[str, Flow]] = [{} for _ in self._planned]
        steps = list(self._planned)
        for key in MAIL.keys(self._prefix):
            number, task, *figures = key.decode().removeprefix(self._prefix).split("/")
            position = int(number)
            if task == TENSORS:
                steps[position] = replace(steps[position], tensor_steps=pickle.loads(MAIL.get(key)))
                continue
            is_the_last, *flow = map(int, figures)
            # A task posts its totals as it goes, and again if Ray runs it again.
            flows[position][task] = max(Flow(*flow), flows[position].get(task, Flow(0, 0, 0)))
            if is_the_last:
                steps[position] = replace(steps[position], is_sample=True)
        if is_last:
            MAIL.delete(self._prefix, del_by_prefix=True)
        return [
            replace(step, flows=step.flows or list(by_task.values()))
            for step, by_task in zip(steps, flows, strict=True)
        ]


def _takes_batches(logical: Any) -> bool:
    return type(logical).__name__ == "MapBatches"


def _batch_rows(logical: Any) -> int | None:
    size = logical.batch_size if _takes_batches(logical) else 1
    return size if isinstance(size, int) else None


def _kind_of(logical: Any) -> StepKind:
    if kind := _KINDS.get(type(logical).__name__):
        return kind
    if isinstance(logical, STEPS.users_map):
        return "map"
    if isinstance(logical, STEPS.shuffle):
        return "shuffle"
    return "other" if logical.input_dependencies else "memory"
