"""Which files of a data set are its images, and in which split and class. Pure."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from urllib.parse import unquote

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.class_names import class_names

SPLITS = ("train", "val", "test")
NO_LABEL = "unlabelled"
LAYOUTS = ("splits", "classes", "groups")
_SPLIT_NAMES = {name: name for name in SPLITS} | {
    **{"training": "train", "valid": "val", "validation": "val", "testing": "test"}
}
# Beside the name of a split, these words mark a copy that is not to be read.
_COPIES = {"old", "bak", "backup", "copy", "tmp"}
LIKE_A_LABEL = re.compile(r"label|class|target|category|^(y|cls)$", re.IGNORECASE)
_IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm")

Folders = dict[str, list[str]]
"""By an image's name, the folders that lead to it."""
Labels = dict[str, dict[str, str]]
"""For each split, the class of each image."""
Trails = dict[str, Folders]
"""For each split, the folders that lead to each image below it."""


def images_among(names: Iterable[str]) -> list[str]:
    return _visible(names, _IMAGES)


def tables_among(names: Iterable[str]) -> list[str]:
    return _visible(names, (".parquet", ".pq"))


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


def class_folders(names: Iterable[str], layout: str | None = None) -> Labels:
    return folder_labels(images_among(names), layout)


def folder_labels(files: Iterable[str], layout: str | None) -> Labels:
    """A data set without split folders is all `train`. `layout` says which it is, if in doubt."""
    images = _below_wrappers({name: name.split("/")[:-1] for name in files})
    images = images if layout else _below_wrappers(_without_extras(images))
    found = _classes_then_splits(images) or _splits(images, layout)
    if layout == "splits" and not found:
        raise RaytrainError(f"image_layout=splits, but no folder is named like {SPLITS}.")
    if not found and images:
        found = {"train": images}
    names = class_names({tuple(trail) for own in found.values() for trail in own.values()}, layout)
    return {
        split: {name: names[tuple(trail)] for name, trail in own.items()}
        for split, own in found.items()
    }


def _below_wrappers(images: Folders) -> Folders:
    """An archive unpacks into a folder of its own, perhaps with a picture for its read-me."""
    while True:
        images = {name: folders for name, folders in images.items() if folders}
        tops = {folders[0] for folders in images.values()}
        below = {name: folders[1:] for name, folders in images.items()}
        is_wrapper = len(tops) == 1 and 2 * sum(map(bool, below.values())) > len(below)
        if not is_wrapper or (tops.pop().lower() in _SPLIT_NAMES):
            return images
        images = below


def _without_extras(images: Folders) -> Folders:
    """Beside the classes, an archive may hold a second copy of them, or unlabelled test images."""
    below: dict[str, set[str | None]] = defaultdict(set)
    for top, *rest in images.values():
        below[top].add(rest[0] if rest else None)
    flat = {top for top, inside in below.items() if None in inside}
    extras = {
        top for top, inside in below.items() if len(inside) > 1 and inside == below.keys() - {top}
    }
    # As in Places365, where `val_256` and `test_256` lie beside the classes in `data_256`.
    if flat < below.keys() and all(_split_within(top) in ("val", "test") for top in flat):
        extras |= set() if _split_of_each(below.keys() - flat) else flat
    return {name: folders for name, folders in images.items() if folders[0] not in extras}


def _classes_then_splits(images: Folders) -> Trails:
    """`CLASS/SPLIT/FILE`."""
    found: Trails = defaultdict(dict)
    for name, (*trail, last) in images.items():
        if not trail or last.lower() not in _SPLIT_NAMES or trail[0].lower() in _SPLIT_NAMES:
            return {}
        found[_SPLIT_NAMES[last.lower()]][name] = trail
    return dict(found)


def _splits(images: Folders, layout: str | None) -> Trails:
    """`SPLIT/CLASS/FILE`. Empty if the first folders are classes, one of which may be `train`."""
    is_sure = layout == "splits"
    tops: dict[str, Folders] = defaultdict(dict)
    for name, (top, *rest) in images.items():
        tops[top][name] = rest
    splits = _split_of_each(tops)
    # As in `seg_train/seg_train/CLASS` and `train/images/CLASS`, but a lone class stays.
    below = {top: _below_repeats(tops[top]) for top in splits}
    labelled = {top for top, inside in below.items() if inside}
    others = sorted(tops.keys() - splits.keys())
    if layout in ("classes", "groups") and (others or not labelled):
        return {}
    if not labelled:
        return _without_labels(tops, splits) if is_sure or (len(splits) > 1 and not others) else {}
    found: Trails = defaultdict(dict)
    for top in sorted(labelled):
        found[splits[top]] |= below[top]
    rivals = [top for top in others if not _COPIES.intersection(_words(top))]
    in_doubt = len(found) == 1 and len(rivals) > 1 if "train" in found else bool(rivals)
    if in_doubt and not is_sure:
        raise RaytrainError(
            f"The folders {_some(sorted(labelled))} could be splits, which leaves out "
            f"{_some(rivals)}; or all could be classes. Choose with --raytrain-set "
            "image_layout=splits or image_layout=classes."
        )
    firsts = {split: {trail[0] for trail in own.values()} for split, own in found.items()}
    # One folder that is no class of `train`, such as `val/images`, only holds the files.
    return {
        split: own
        for split, own in found.items()
        if len(firsts[split]) > 1 or firsts[split] <= firsts.get("train", firsts[split])
    }


def _below_repeats(inside: Folders) -> Folders:
    inside = {name: folders for name, folders in inside.items() if folders}
    firsts = {folders[0] for folders in inside.values()}
    seconds = {folders[1] if folders[1:] else None for folders in inside.values()}
    if len(firsts) == 1 and len(seconds) > 1 and None not in seconds:
        return {name: folders[1:] for name, folders in inside.items()}
    return inside


def _without_labels(tops: Mapping[str, Folders], splits: Mapping[str, str]) -> Trails:
    found: Trails = defaultdict(dict)
    for top, split in splits.items():
        found[split] |= {name: [NO_LABEL] for name in tops[top]}
    return dict(found)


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


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:3], "…"][: min(len(names), 4)])


def parquet_files(names: Iterable[str]) -> dict[str, list[str]]:
    """By split: `train/0.parquet`, `data/train-00000.parquet` or `digits_train.parquet`."""
    files = tables_among(names)
    # A label may be called `train` or `test tube`.
    path = {
        name: "/".join(part for part in name.split("/") if not _is_a_label(part)) for name in files
    }
    exact = {name: split for name in files if (split := _parquet_split(path[name]))}
    found = defaultdict(list)
    for name in files:
        if name in exact:
            found[exact[name]].append(name)
        elif (split := _split_within(path[name])) and split not in exact.values():
            found[split].append(name)
    if "train" not in found:
        taken = {name for some in found.values() for name in some}
        rest = [name for name in files if name not in taken]
        if found:
            rest = [name for name in rest if not _SPLIT_NAMES.keys() & set(_words(path[name]))]
        if rest:
            found["train"] = rest
    return dict(found)


def _is_a_label(folder: str) -> bool:
    return bool(LIKE_A_LABEL.search(folder.rpartition("=")[0]))


def partitions(name: str) -> dict[str, str]:
    """The columns that a file's folders give it, as in `label=cat/0.parquet`."""
    folders = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): unquote(value) for key, sign, value in folders if sign}


def _parquet_split(name: str) -> str | None:
    *folders, file = name.lower().split("/")
    words = [folder.rpartition("=")[2] for folder in folders]
    # A folder such as `train_old` holds files that are named like those of `train`.
    if not any(re.match(rf"({'|'.join(_SPLIT_NAMES)})[-_.]", word) for word in words):
        words.append(re.sub(r"([-_]\d.*|\.\w+)$", "", file))
    return next((_SPLIT_NAMES[word] for word in words if word in _SPLIT_NAMES), None)
