"""The exceptions that the plugin raises."""

from typing import Any


class RaytrainError(Exception):
    """The user can put this right. The message names the cause and stands by itself."""


class NotRecovered(RaytrainError):
    """A fit failed after a fault had fired. Ray's own error is its `__cause__`."""

    def __init__(self, message: str, checkpoint: Any = None) -> None:
        super().__init__(message)
        self.checkpoint = checkpoint
        """This is the last checkpoint that Ray Train accepted, or None."""


class RayLacks(RaytrainError):
    """The installed Ray is too old for what a test asks. The test is skipped, with the reason."""
