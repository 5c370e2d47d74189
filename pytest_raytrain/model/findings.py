"""What a comparison found out besides its figures. `report/` has their words."""

from typing import Literal, NamedTuple


class Apart(NamedTuple):
    """Why two sides cannot both be alive, and so take turns in whole runs."""

    reason: Literal["gpu", "gpu memory", "memory", "ways", "fed", "stuck", "failed", "own timing"]
    side: str = ""
    detail: str = ""


class Missing(NamedTuple):
    """Why one side gave no measurement."""

    reason: Literal["absent", "skipped", "failed"]
    side: str
    detail: str = ""


class PackageChange(NamedTuple):
    name: str
    before: str | None
    now: str | None
    """Each is None where that side lacks the package. A ref may give a range for `before`."""
    on_workers: bool = False


class InputChanges(NamedTuple):
    """How a test's inputs differ from those of its baseline or of a ref."""

    edited: list[str] = []
    """The files that were changed or removed."""
    added: list[str] = []
    packages: list[PackageChange] = []
