"""The one exception that the plugin raises."""


class RaytrainError(Exception):
    """Something the user can put right. The message names the cause and stands by itself."""
