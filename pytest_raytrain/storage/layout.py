"""Which files of a data set are its images, and in which split and class. Pure."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {name: name for name in SPLITS} | {"valid": "val", "validation": "val"}
_IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm")


def _visible(names: Iterable[str], endings: tuple[str, ...]) -> list[str]:
    """Without dot files, macOS's resource forks, and what Spark and Hadoop leave behind."""
    return [
        name
        for name in sorted(names)
        if name.lower().endswith(endings)
        and not any(
            part.startswith(".") or part in ("__MACOSX", "_temporary", "_delta_log", "@eaDir")
            for part in name.split("/")
        )
    ]


def class_folders(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each split, the class of each image. A data set without split folders is all `train`."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    images = [(name, name.split("/")) for name in _visible(names, _IMAGES)]
    for name, parts in images:
        if len(parts) > 2 and (split := _SPLIT_NAMES.get(parts[0].lower())):
            found[split][name] = _class(parts[1])
    if not found:
        for name, parts in images:
            if len(parts) > 1:
                found["train"][name] = _class(parts[0])
    return dict(found)


def _class(folder: str) -> str:
    # macOS spells an accent as two characters, and an old archive may not be UTF-8 at all.
    readable = folder.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", readable)


def parquet_files(names: Iterable[str]) -> dict[str, list[str]]:
    """By split: `train/0.parquet`, `split=train/0.parquet` or `data/train-00000.parquet`."""
    files = _visible(names, (".parquet", ".pq"))
    found = defaultdict(list)
    for name in files:
        *folders, file = name.lower().split("/")
        words = [folder.removeprefix("split=") for folder in folders]
        # A folder such as `train_old` holds files that are named like those of `train`.
        if not any(re.match(rf"({'|'.join(_SPLIT_NAMES)})[-_.]", word) for word in words):
            words.append(re.sub(r"([-_]\d.*|\.\w+)$", "", file))
        if split := next((_SPLIT_NAMES[word] for word in words if word in _SPLIT_NAMES), None):
            found[split].append(name)
    return dict(found) or ({"train": files} if files else {})
