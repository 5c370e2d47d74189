"""The calls that a controller makes to a side over their one socket, and the side's messages.

Hello, Launch, Collected, and then for each test:  SetUp, Ready, (Turn, Rounds)*, Finish, Done
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.result import Conditions, Result

# Raise this with any change here. A side of another version is refused.
VERSION = 9


class Launch(BaseModel):
    call: Literal["launch"] = "launch"
    tests: list[str]
    """The tests may be set up in this order. Each has its baseline's name, and may recur."""
    paths: list[str] | None
    """The side collects them here, in place of the command line's paths."""
    settings: dict[str, JsonValue]
    root: str | None
    tree: str
    checkouts: list[str]
    """The first checkout is the working tree. The side may import only from its own `tree`."""
    folder: str
    """The side keeps its own files here."""
    watch_writes: bool
    whole_turns: bool
    """Whether the side cannot be suspended, so that its work must end with each turn."""


class SetUp(BaseModel):
    call: Literal["set up"] = "set up"
    test: str
    kind: str | None = None
    """A script that could be measured in several ways keeps to this one."""


class Turn(BaseModel):
    """The rounds that end from now on belong to this pair."""

    call: Literal["turn"] = "turn"
    pair: int | None
    sliced: bool = False
    begins: bool
    """Whether a side that waits is to begin its next round or run."""


class Finish(BaseModel):
    """Stop measuring, take a profile if asked, and tear the test down."""

    call: Literal["finish"] = "finish"
    profile: bool = False


class Hello(BaseModel):
    message: Literal["hello"] = "hello"
    version: int = VERSION


class Collected(BaseModel):
    message: Literal["collected"] = "collected"
    tests: list[str]
    """These are all its measured tests, also those that were not asked for."""
    errors: dict[str, str] = {}
    """The keys are the files and folders that could not be collected."""
    timeout_s: float


class Ready(BaseModel):
    """The test is about to measure."""

    message: Literal["ready"] = "ready"
    conditions: Conditions
    kind: str
    repeats: bool = False
    """Whether each turn is a whole run of the work."""
    holds_gpu: bool = False


class Rounds(BaseModel):
    message: Literal["rounds"] = "rounds"
    state: Literal["running", "waiting", "exhausted"]
    """A stream or a fit is `running`, and only a suspension stops it."""
    count: int
    """The test has taken this many rounds so far, or its present fit has."""
    measurement: Measurement | None = None
    fitting: Measurement | None = None
    """A fit that is under way gives its times so far, with each round counted as one row."""
    holds_gpu: bool = False


class Done(BaseModel):
    message: Literal["done"] = "done"
    result: Result | None
    traceback: str = ""
    own_timings: set[str] = set()
    """The test timed these metrics itself, by a clock that runs on during a suspension."""
    strays: list[str] = []
    """The side imported these modules from a checkout that is not its own."""
    written: list[str] = []
    """The side wrote these files and folders, if it was asked to watch for that."""


class Died(BaseModel):
    """The controller's end of the socket gives this once the side's pytest has gone."""

    message: Literal["died"] = "died"
    status: int | None
    """It is None where the controller gave the side up."""
    log: str
    server: str | None = None
    """The side was given up because it connected to this server without leave."""


Call = Launch | SetUp | Turn | Finish
Message = Hello | Collected | Ready | Rounds | Done | Died
CALLS: TypeAdapter[Call] = TypeAdapter(Annotated[Call, Field(discriminator="call")])
MESSAGES: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="message")])
