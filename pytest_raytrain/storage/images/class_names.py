"""Telling which of the folders that lead to an image is its class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from pytest_raytrain.errors import RaytrainError

Trail = tuple[str, ...]
"""The folders that lead to a file."""

# A folder with such a name only holds a part of its class's files.
_HOLDER = re.compile(
    r"(images?|imgs?|photos?|pics?|pictures?|jpe?gs?|pngs?|frames?|files?|data)[\W_\d]*"
    r"|(batch|part|chunk|shard|set|session|day|take|video|clip)[\W_]*\d+",
    re.IGNORECASE,
)


def class_names(trails: Collection[Trail], layout: str | None) -> dict[Trail, str]:
    """The first folder is the class, unless it groups several, as in `animals/cat` beside `car`."""
    first_folders = {trail: _readable(trail[0]) for trail in trails}
    if layout == "classes":
        return first_folders
    shortened = {trail: _without_holders(trail) for trail in trails}
    with_images = set(shortened.values())
    class_of = {trail: _class_folder(short, with_images) for trail, short in shortened.items()}
    classes = set(class_of.values())
    if layout != "groups" and not _are_grouped(classes):
        return first_folders
    names_are_unique = len({folder[-1] for folder in classes}) == len(classes)
    return {
        trail: _readable(folder[-1] if names_are_unique else "/".join(folder))
        for trail, folder in class_of.items()
    }


def _without_holders(trail: Trail) -> Trail:
    return (trail[0], *(folder for folder in trail[1:] if not _HOLDER.fullmatch(folder)))


def _class_folder(trail: Trail, with_images: set[Trail]) -> Trail:
    """Returns the highest folder with images of its own. All that lies below it is one class."""
    starts = (trail[:length] for length in range(1, len(trail) + 1))
    return next(start for start in starts if start in with_images)


def _are_grouped(classes: set[Trail]) -> bool:
    """Tells whether the first folders only group these classes. Raises if it could be either."""
    groups = Counter(folder[0] for folder in classes)
    leaves = Counter(folder[-1] for folder in classes)
    # The same folders in every class, such as `front` and `side`, are parts of the classes.
    if len(groups) == len(classes) or (len(groups) > 1 and min(leaves.values()) > 1):
        return False
    equally_deep = len(set(map(len, classes))) == 1
    has_letters = any(re.search(r"[^\W\d]", folder[-1]) for folder in classes if len(folder) > 1)
    if equally_deep or not has_letters:
        deepest = max(sorted(map("/".join, classes)), key=lambda path: path.count("/"))
        raise RaytrainError(
            f"The classes could be the {len(groups):,} folders such as {min(groups)}, or the "
            f"{len(classes):,} such as {deepest}. Choose with --raytrain-set image_layout=classes "
            "or image_layout=groups."
        )
    return True


def _readable(folder: str) -> str:
    # macOS spells an accent as two characters, and an old archive may not be UTF-8 at all.
    text = folder.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)
