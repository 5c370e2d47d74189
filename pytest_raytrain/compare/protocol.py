"""What a comparison asks of one run of a side, and what that answers.

The side may have another release of the plugin, so fields are only ever added, with defaults.
"""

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


class Outcome(BaseModel):
    result: dict[str, JsonValue]
    traceback: str = ""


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
