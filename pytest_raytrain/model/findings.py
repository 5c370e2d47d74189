"""What a comparison found out besides its figures. `report/` has their words."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

MissingReason = Literal["absent", "skipped", "failed", "server"]


@dataclass(eq=False)
class Conflict(Exception):
    """The two sides cannot both be alive, and so must take turns in whole runs."""

    reason: Literal[
        "gpu", "gpu memory", "memory", "ways", "fed", "stuck", "failed", "own timing", "unconfined"
    ]
    side: str = ""
    detail: str = ""


class Missing(NamedTuple):
    """One side gave no measurement of a test."""

    reason: MissingReason
    side: str
    is_ours: bool
    detail: str
    advice: str


class PackageChange(NamedTuple):
    name: str
    before: str | None
    now: str | None
    """Each is None where that side lacks the package. A ref may give a range for `before`."""
    on_workers: bool = False


class InputChanges(NamedTuple):
    """How a test's inputs differ from those of its baseline or of a ref."""

    files: list[str] = []
    """These files count for the test, and were changed, added or removed."""
    pinned: list[PackageChange] = []
    """The pins of these packages were changed."""
    unpinned: list[PackageChange] = []
    """These other packages differ too. They are the machine's, and no part of a change."""
    stand_in: str | None = None
    """This commit stands for the baseline's code, where that is lost."""

    @property
    def is_unchanged(self) -> bool:
        return not (self.files or self.pinned)
