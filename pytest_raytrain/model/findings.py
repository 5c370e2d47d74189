"""What a comparison found out besides its figures. `report/comparing.py` has their words."""

from typing import Literal, NamedTuple


class Apart(NamedTuple):
    """Why two sides cannot both be alive, and so take turns in whole runs."""

    reason: Literal["gpu", "cluster", "memory", "ways", "fed", "stuck", "failed", "own timing"]
    side: str = ""
    detail: str = ""


class Missing(NamedTuple):
    """Why one side gave no measurement."""

    reason: Literal["absent", "skipped", "failed"]
    side: str
    detail: str = ""
