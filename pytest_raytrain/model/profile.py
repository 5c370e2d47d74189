"""Where the user's code spent its time, in rounds that were not timed."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pytest_raytrain.model.measurement import Model, Positive, Seconds
from pytest_raytrain.process.stack_samples import Role


class Line(Model):
    file: str
    """Relative to the rootdir, if it lies there."""
    line: int
    function: str
    source: str

    @property
    def owner(self) -> tuple[str, str]:
        """What is compared, since line numbers move between commits."""
        return self.file, self.function


class Stack(Model):
    lines: Annotated[list[Line], Field(min_length=1)]
    """The user's, from the outermost."""
    library: str
    stage: str
    role: Role
    seconds: list[Seconds]
    """In each span, over all threads."""


class Profile(Model):
    spans: Annotated[list[Positive], Field(min_length=1)]
    """Their seconds. Each is one round or more."""
    stacks: list[Stack]

    @model_validator(mode="after")
    def _every_span(self) -> Self:
        if any(len(stack.seconds) != len(self.spans) for stack in self.stacks):
            raise ValueError("a stack must have one figure for each span")
        return self

    def threads(self, stacks: list[Stack]) -> float:
        """How many were in those stacks, on average. A machine's speed hardly changes that."""
        return sum(sum(stack.seconds) for stack in stacks) / sum(self.spans)


class HotSpot(Line):
    """A function by its own time, with the libraries that it calls, and its line that counts."""

    s_per_row: float
    baseline: float | None = None
    """None where only this side was profiled."""
