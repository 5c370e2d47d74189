"""What a comparison found out besides its figures. `report/` has their words."""

from typing import Literal, NamedTuple


class Apart(NamedTuple):
    """Why two sides cannot both be alive, and so take turns in whole runs."""

    reason: Literal["gpu", "gpu memory", "memory", "ways", "fed", "stuck", "failed", "own timing"]
    side: str = ""
    detail: str = ""


class Missing(NamedTuple):
    """Why one side gave no measurement."""

    reason: Literal["absent", "skipped", "failed", "server"]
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

    files: list[str] = []
    """Those that count for the test, and were changed, added or removed."""
    pinned: list[PackageChange] = []
    """The packages whose pins were changed."""
    unpinned: list[PackageChange] = []
    """The other installed packages that differ. They are the machine's, and no part of a change."""
    stand_in: str | None = None
    """The commit that stands for the baseline's code, where that is lost."""

    @property
    def is_unchanged(self) -> bool:
        return not (self.files or self.pinned)
