"""The calls that a controller makes to a side over their one socket, and the side's messages.

Hello, Launch, Collected, and then for each test:  SetUp, Ready, (Turn, Rounds)*, Finish, Done
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.result import Conditions, Result

# Raise this with any change here. A side of another version is refused.
VERSION = 7


class Launch(BaseModel):
    call: Literal["launch"] = "launch"
    tests: list[str]
    """By the names of their baselines, in the order in which they may be set up. One may recur."""
    paths: list[str] | None
    """Where to collect them, in place of the command line's paths."""
    settings: dict[str, JsonValue]
    """Those that both sides must share, whatever their ini files say."""
    root: str | None
    tree: str
    checkouts: list[str]
    """The working tree, and then any other checkouts. The side imports only from its own `tree`."""
    folder: str
    """For the side's own files."""
    watch_writes: bool
    whole_turns: bool = False
    """Whether the side cannot be suspended, so that its work must end with each turn."""


class SetUp(BaseModel):
    call: Literal["set up"] = "set up"
    test: str
    kind: str | None = None
    """What it has been measured as so far. A script that could be either keeps to that."""


class Turn(BaseModel):
    """The rounds that end from now on belong to this pair."""

    call: Literal["turn"] = "turn"
    pair: int | None
    sliced: bool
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
    """All its measured tests, also those that were not asked for."""
    errors: dict[str, str] = {}
    """By each file or folder that could not be collected."""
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
    """Of the rounds so far, or of those of the present fit."""
    measurement: Measurement | None = None
    fitting: Measurement | None = None
    """In the midst of a fit: its times so far, with each round counted as one row."""
    holds_gpu: bool = False


class Done(BaseModel):
    message: Literal["done"] = "done"
    result: Result | None
    traceback: str = ""
    recorded: list[str] = []
    """The metrics that the test recorded itself."""
    strays: list[str] = []
    """The modules that it imported from a checkout that is not its own."""
    written: list[str] = []
    """The files and folders that it wrote, if it was asked to watch for that."""


class Died(BaseModel):
    """The controller's end of the socket gives this once the side's pytest has gone."""

    message: Literal["died"] = "died"
    status: int | None
    """None where the controller gave it up."""
    log: str
    server: str | None = None
    """The one that it was given up for, as it connected to that without leave."""


Call = Launch | SetUp | Turn | Finish
Message = Hello | Collected | Ready | Rounds | Done | Died
CALLS: TypeAdapter[Call] = TypeAdapter(Annotated[Call, Field(discriminator="call")])
MESSAGES: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="message")])
