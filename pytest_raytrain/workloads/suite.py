"""A table of cases for each scale, which --raytrain-set can override."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from pytest_raytrain.errors import RaytrainError

Case = TypeVar("Case")
Table = Sequence[Mapping[str, Any]]
Measure = Literal["pass", "stream"]
# A field with this metadata chooses among a suite's cases, and is no part of a baseline's key.
SELECTS = {"raytrain": "selects"}


class Suite(Generic[Case]):
    """`case` is a dataclass: its fields are the settings, and its `str` is the test's id.

    Each row of a table sets some fields, and a list in a row stands for every one of its values.
    `without_cuda` holds the values that fields take unless the run is --gpu. With real GPUs, a
    case's `defaults_on(gpus, values)`, if it has that, gives values for the fields that none sets.
    """

    def __init__(
        self,
        case: type[Case],
        *,
        small: Table,
        standard: Table | None = None,
        full: Table | None = None,
        without_cuda: Mapping[str, Any] | None = None,
    ) -> None:
        if not dataclasses.is_dataclass(case):
            raise RaytrainError(f"A Suite's case must be a dataclass, not {case!r}.")
        self._case: type[Case] = case
        self._tables = {"small": small, "standard": standard or small}
        self._tables["full"] = full or self._tables["standard"]
        self._without_cuda = dict(without_cuda or {})
        fields = dataclasses.fields(case)
        self.keys = [field.name for field in fields]
        self._selecting = {field.name for field in fields if field.metadata == SELECTS}

    def changed_keys(
        self, case: Case, scale: str, given: Mapping[str, str], *, cuda: bool, gpus: int = 0
    ) -> list[str]:
        """Returns the keys of the overrides, unless the scale has this case without them too."""
        selecting = {key: value for key, value in given.items() if key in self._selecting}
        keys = sorted((given.keys() & self.keys) - self._selecting)
        if keys and case in self.cases(scale, selecting, cuda=cuda, gpus=gpus):
            return []
        return keys

    def without_cuda(self, case: Case) -> Case:
        """Returns the case as it would be in a run without a GPU."""
        return dataclasses.replace(case, **self._without_cuda)  # type: ignore[type-var]

    def parse(self, overrides: Mapping[str, str]) -> dict[str, list[Any]]:
        """Returns the overrides that belong to this suite, as values of each field's type."""
        types = get_type_hints(self._case)
        parsed = {}
        for key in [key for key in self.keys if key in overrides]:
            try:
                read = TypeAdapter(types[key]).validate_strings
                parsed[key] = [read(text.strip()) for text in overrides[key].split(",")]
            except ValidationError as error:
                reason = error.errors()[0]["msg"]
                raise RaytrainError(f"--raytrain-set {key}={overrides[key]}: {reason}.") from None
        return parsed

    def cases(
        self, scale: str, overrides: Mapping[str, str], *, cuda: bool = False, gpus: int = 0
    ) -> list[Case]:
        fixed = ({} if cuda else self._without_cuda) | self.parse(overrides)
        cases: list[Case] = []
        for row in self._tables[scale]:
            settings = {**row, **fixed}
            axes = [value if isinstance(value, list) else [value] for value in settings.values()]
            for values in itertools.product(*axes):
                fields = dict(zip(settings, values, strict=True))
                if gpus and (defaults := getattr(self._case, "defaults_on", None)):
                    fields = defaults(gpus, fields) | fields
                case = self._case(**fields)
                if case not in cases:
                    cases.append(case)
        return cases
