"""What a comparison asks of one run of a side, and what that answers.

The side may have another release of the plugin, so fields are only ever added, with defaults.
"""

from typing import Literal

from pydantic import BaseModel, JsonValue


class Request(BaseModel):
    tests: list[str]
    """By the names of their baselines."""
    paths: list[str]
    """Where to collect them."""
    settings: dict[str, JsonValue]
    """Those that both sides must share, whatever their ini files say."""
    root: str
    tree: str
    folder: str
    """For the run's own files."""
    forbidden: str | None = None
    """The tree that this side must import nothing from."""
    in_turns: list[str] = []
    """In place of `tests`, and in this order. A release that cannot take turns runs none."""
    controller: str | None = None
    """The socket to which it then sends its notes."""
    profiled: bool = False
    """Whether the run is only for the tests' profiles."""


class Note(BaseModel):
    """Where a side that takes turns stands. Unless that is in a fit, it waits for a reply."""

    at: Literal["start", "test", "measuring", "fitting", "rounds", "end"]
    holds_gpu: bool = False
    test: str | None = None
    """The one that it is about to set up."""
    result: str = ""
    kind: str = ""
    repeats: bool = False
    """These three say what it is about to measure."""
    rounds: int = 0
    seconds: float = 0.0
    machine: str | None = None
    """These three are of a fit since its last note."""
    measurement: str | None = None
    """All its rounds so far."""
    skipped: int = 0
    """How many rounds its last fit had told of, when it began to count them anew."""


Reply = Literal["go", "stop", "alone", "drop"]
"""With `alone` it measures by its own rules, and with `drop` it gives the test up."""


class Outcome(BaseModel):
    result: dict[str, JsonValue]
    traceback: str = ""
    recorded: list[str] = []
    """The metrics that the test recorded itself."""


class Answer(BaseModel):
    """Written again around each test, since one may take its process with it."""

    running: str | None = None
    finished: bool = False
    collected: list[str] = []
    """All its measured tests, also those that were not asked for."""
    outcomes: dict[str, Outcome] = {}
    uncollected: dict[str, str] = {}
    """The error of each file or folder that could not be collected."""
    strays: list[str] = []
    """The modules that came from the forbidden tree."""
