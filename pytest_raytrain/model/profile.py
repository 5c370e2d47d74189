"""Where the user's code spent its time, in rounds that were not timed."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pytest_raytrain.model.measurement import Model, Positive, Seconds
from pytest_raytrain.process.stacks.samples import Role


class Line(Model):
    file: str
    """The path is relative to the rootdir, if the file lies there."""
    line: int
    function: str
    source: str

    @property
    def owner(self) -> tuple[str, str]:
        """Returns what two profiles are matched by, since line numbers move between commits."""
        return self.file, self.function


class Stack(Model):
    lines: Annotated[list[Line], Field(min_length=1)]
    """These are the lines of the user's code, from the outermost call."""
    library: str
    stage: str
    role: Role
    seconds: list[Seconds]
    """This is the time in each span of the profile, summed over all threads."""


class Profile(Model):
    spans: Annotated[list[Positive], Field(min_length=1)]
    """A span is one round or more, and these are the seconds of each."""
    stacks: list[Stack]

    @model_validator(mode="after")
    def _every_span(self) -> Self:
        if any(len(stack.seconds) != len(self.spans) for stack in self.stacks):
            raise ValueError("a stack must have one figure for each span")
        return self

    def threads(self, stacks: list[Stack]) -> float:
        """Returns the mean number of threads in those stacks, whatever the machine's speed."""
        return sum(sum(stack.seconds) for stack in stacks) / sum(self.spans)


class HotSpot(Line):
    """A function's hottest line. Its time is the function's own, with the libraries it calls."""

    s_per_row: float
    baseline: float | None = None
    """It is None where only today's code was profiled."""
