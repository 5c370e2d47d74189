"""Which of the folders that lead to an image is its class. Pure."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from pytest_raytrain.errors import RaytrainError

Trail = tuple[str, ...]
"""The folders that lead to a file, below its split."""

# A folder with such a name only holds a part of its class's files.
_HOLDER = re.compile(
    r"(images?|imgs?|photos?|pics?|pictures?|jpe?gs?|pngs?|frames?|files?|data)[\W_\d]*"
    r"|(batch|part|chunk|shard|set|session|day|take|video|clip)[\W_]*\d+",
    re.IGNORECASE,
)


def class_names(trails: Collection[Trail], layout: str | None) -> dict[Trail, str]:
    """The first folder is the class, unless it groups several, as in `animals/cat` beside `car`."""
    tops = {trail: readable(trail[0]) for trail in trails}
    if layout == "classes":
        return tops
    classes = set(_class_folders({_without_holders(trail) for trail in trails}, ()))
    members = Counter(folder[0] for folder in classes)
    if layout != "groups":
        leaves = Counter(folder[-1] for folder in classes)
        # The same folders in every class, such as `front` and `side`, are parts of the classes.
        if max(members.values(), default=0) < 2 or (len(members) > 1 and min(leaves.values()) > 1):
            return tops
        is_even = len(set(map(len, classes))) == 1
        if is_even or not any(
            re.search("[^\\W\\d]", folder[-1]) for folder in classes if folder[1:]
        ):
            raise _two_readings(sorted(members), sorted("/".join(folder) for folder in classes))
    is_unique = len({folder[-1] for folder in classes}) == len(classes)
    names = {folder: readable(folder[-1] if is_unique else "/".join(folder)) for folder in classes}
    return {
        trail: next(names[start] for start in _starts(_without_holders(trail)) if start in names)
        for trail in trails
    }


def readable(folder: str) -> str:
    # macOS spells an accent as two characters, and an old archive may not be UTF-8 at all.
    text = folder.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def _without_holders(trail: Trail) -> Trail:
    return (trail[0], *(folder for folder in trail[1:] if not _HOLDER.fullmatch(folder)))


def _class_folders(trails: set[Trail], start: Trail) -> Iterator[Trail]:
    """A folder with images of its own is a class, with all that lies below it."""
    if start in trails:
        yield start
        return
    below = defaultdict(set)
    for trail in trails:
        below[trail[: len(start) + 1]].add(trail)
    for folder, own in below.items():
        yield from _class_folders(own, folder)


def _starts(trail: Trail) -> Iterator[Trail]:
    return (trail[:length] for length in range(1, len(trail) + 1))


def _two_readings(tops: list[str], folders: list[str]) -> RaytrainError:
    return RaytrainError(
        f"The classes could be the {len(tops):,} folders such as {tops[0]}, or the "
        f"{len(folders):,} such as {max(folders, key=lambda folder: folder.count('/'))}. Choose "
        "with --raytrain-set image_layout=classes or image_layout=groups."
    )
