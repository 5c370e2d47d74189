"""Telling from the names of a data set's files which are its images, and their split and class."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from urllib.parse import unquote

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.corpus import SPLITS
from pytest_raytrain.storage.images.class_names import Trail, class_names

LAYOUTS = ("splits", "classes", "groups")
LIKE_A_LABEL = re.compile(r"label|class|target|category|^(y|cls)$", re.IGNORECASE)
_OTHER_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLIT_NAMES = {name: name for name in SPLITS} | _OTHER_NAMES
# Beside the name of a split, these words mark a copy that is not to be read.
_COPIES = {"old", "bak", "backup", "copy", "tmp"}
_IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm")
# macOS, Spark, Delta Lake and Synology leave these folders behind.
_LEFTOVERS = ("__MACOSX", "_temporary", "_delta_log", "@eaDir")

Trails = dict[str, Trail]
"""The folders that lead to each image, by the image's name."""


def images_among(names: Iterable[str]) -> list[str]:
    return _visible(names, _IMAGES)


def tables_among(names: Iterable[str]) -> list[str]:
    return _visible(names, (".parquet", ".pq"))


def _visible(names: Iterable[str], endings: tuple[str, ...]) -> list[str]:
    return [
        name
        for name in sorted(names)
        if name.lower().endswith(endings)
        and not any(part.startswith(".") or part in _LEFTOVERS for part in name.split("/"))
    ]


def class_folders(files: Iterable[str], layout: str | None = None) -> dict[str, dict[str, str]]:
    """Returns the class of each file, by split. A data set without split folders is all `train`."""
    images = _below_wrappers({name: tuple(name.split("/")[:-1]) for name in files})
    if not layout:
        images = _below_wrappers(_without_extras(images))
    splits = _classes_then_splits(images) or _splits_then_classes(images, layout)
    if layout == "splits" and not splits:
        raise RaytrainError(f"image_layout=splits, but no folder is named like {SPLITS}.")
    if not splits and images:
        splits = {"train": images}
    names = class_names({trail for trails in splits.values() for trail in trails.values()}, layout)
    return {
        split: {name: names[trail] for name, trail in trails.items()}
        for split, trails in splits.items()
    }


def _below_wrappers(images: Trails) -> Trails:
    """Drops the folders that an archive unpacks into, and the pictures of their read-mes."""
    while True:
        images = {name: trail for name, trail in images.items() if trail}
        tops = {trail[0] for trail in images.values()}
        most_lie_deeper = 2 * sum(len(trail) > 1 for trail in images.values()) > len(images)
        if len(tops) != 1 or not most_lie_deeper or tops.pop().lower() in _SPLIT_NAMES:
            return images
        images = {name: trail[1:] for name, trail in images.items()}


def _without_extras(images: Trails) -> Trails:
    """Drops what may lie beside the classes: a second copy of them, or unlabelled test images."""
    below: dict[str, set[str | None]] = defaultdict(set)
    for top, *rest in images.values():
        below[top].add(rest[0] if rest else None)
    extras = {
        top for top, inside in below.items() if len(inside) > 1 and inside == below.keys() - {top}
    }
    # In Places365, the flat folders `val_256` and `test_256` lie beside the classes in `data_256`.
    flat = {top for top, inside in below.items() if None in inside}
    nested = below.keys() - flat
    are_held_out = all(_split_within(top) in ("val", "test") for top in flat)
    if nested and are_held_out and not _split_of_each(nested):
        extras |= flat
    return {name: trail for name, trail in images.items() if trail[0] not in extras}


def _classes_then_splits(images: Trails) -> dict[str, Trails]:
    """Reads the layout `CLASS/SPLIT/FILE`. Returns nothing unless every image fits it."""
    splits: dict[str, Trails] = defaultdict(dict)
    for name, trail in images.items():
        if trail[0].lower() in _SPLIT_NAMES or trail[-1].lower() not in _SPLIT_NAMES:
            return {}
        splits[_SPLIT_NAMES[trail[-1].lower()]][name] = trail[:-1]
    return splits


def _splits_then_classes(images: Trails, layout: str | None) -> dict[str, Trails]:
    """Reads the layout `SPLIT/CLASS/FILE`. Returns nothing if the first folders are classes."""
    tops: dict[str, Trails] = defaultdict(dict)
    for name, trail in images.items():
        tops[trail[0]][name] = trail[1:]
    split_of = _split_of_each(tops)
    labelled = {top: inside for top in sorted(split_of) if (inside := _below_repeats(tops[top]))}
    others = sorted(tops.keys() - split_of.keys())
    if layout in ("classes", "groups") and (others or not labelled):
        return {}
    splits: dict[str, Trails] = defaultdict(dict)
    if not labelled:
        # Unless all the folders are named like splits, `train` or `test` is the name of a class.
        if layout == "splits" or (len(split_of) > 1 and not others):
            for top, split in split_of.items():
                splits[split] |= dict.fromkeys(tops[top], ("unlabelled",))
        return splits
    for top, inside in labelled.items():
        splits[split_of[top]] |= inside
    rivals = [top for top in others if not _COPIES.intersection(_words(top))]
    in_doubt = (len(splits) == 1 and len(rivals) > 1) if "train" in splits else bool(rivals)
    if in_doubt and layout != "splits":
        raise RaytrainError(
            f"The folders {first_few(list(labelled))} could be splits, which leaves out "
            f"{first_few(rivals)}; or all could be classes. Choose with --raytrain-set "
            "image_layout=splits or image_layout=classes."
        )
    classes = {split: {trail[0] for trail in trails.values()} for split, trails in splits.items()}
    # One folder that is no class of `train`, such as `val/images`, only holds the files.
    return {
        split: trails
        for split, trails in splits.items()
        if len(classes[split]) > 1 or "train" not in classes or classes[split] <= classes["train"]
    }


def _below_repeats(images: Trails) -> Trails:
    """Drops a folder between a split and its classes, as in `train/images/CLASS`."""
    images = {name: trail for name, trail in images.items() if trail}
    firsts = {trail[0] for trail in images.values()}
    seconds = {trail[1] if len(trail) > 1 else None for trail in images.values()}
    if len(firsts) == 1 and len(seconds) > 1 and None not in seconds:
        return {name: trail[1:] for name, trail in images.items()}
    return images


def _split_of_each(names: Collection[str]) -> dict[str, str]:
    """A split's own name wins over one that merely holds it, such as `seg_train` or `val2017`."""
    exact = {name: split for name in names if (split := _SPLIT_NAMES.get(name.lower()))}
    loose = {name: split for name in names if (split := _split_within(name))}
    return {name: split for name, split in loose.items() if split not in exact.values()} | exact


def _split_within(name: str) -> str | None:
    words = _words(name)
    splits = {_SPLIT_NAMES[word] for word in words if word in _SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 and not _COPIES.intersection(words) else None


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:3], "…"] if len(names) > 3 else names)


def parquet_files(names: Iterable[str]) -> dict[str, list[str]]:
    return by_split(tables_among(names))


def by_split(names: Iterable[str]) -> dict[str, list[str]]:
    """Groups files by split, as in `val/0.parquet`, `data/val-0.parquet` or `digits_val.pq`."""
    paths = {name: _without_labels(name) for name in names}
    exact = {name: split for name, path in paths.items() if (split := _named_split(path))}
    splits, rest = defaultdict(list), []
    for name, path in paths.items():
        if name in exact:
            splits[exact[name]].append(name)
        elif (split := _split_within(path)) and split not in exact.values():
            splits[split].append(name)
        else:
            rest.append(name)
    if splits:
        # Such a file is a copy or a mixture of splits.
        rest = [name for name in rest if not _SPLIT_NAMES.keys() & _words(paths[name])]
    if rest:
        splits.setdefault("train", rest)
    return dict(splits)


def _without_labels(name: str) -> str:
    """Drops folders such as `label=train`, which would be mistaken for a split."""
    parts = name.split("/")
    return "/".join(part for part in parts if not LIKE_A_LABEL.search(part.rpartition("=")[0]))


def partitions(name: str) -> dict[str, str]:
    """Returns the columns that a file's folders give it, as in `label=cat/0.parquet`."""
    folders = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): unquote(value) for key, sign, value in folders if sign}


def _named_split(name: str) -> str | None:
    *folders, file = name.lower().split("/")
    words = [folder.rpartition("=")[2] for folder in folders]
    # A folder such as `train_old` holds files that are named like those of `train`.
    if not any(re.match(rf"({'|'.join(_SPLIT_NAMES)})[-_.]", word) for word in words):
        words.append(re.sub(r"([-_]\d.*|\.\w+)$", "", file))
    return next((_SPLIT_NAMES[word] for word in words if word in _SPLIT_NAMES), None)
