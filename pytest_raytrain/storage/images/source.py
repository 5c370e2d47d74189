"""The images of a data set as they were found, before any is copied."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.corpus import SPLITS
from pytest_raytrain.storage.images.layout import LAYOUTS, first_few
from pytest_raytrain.text import plural

# More unreadable files than both of these mean that the data is not what it seems.
_MOST_UNREADABLE = 10
_MOST_UNREADABLE_SHARE = 0.02


@dataclass(frozen=True)
class Choices:
    """The keys of --raytrain-set that say how to read data that could be read in two ways."""

    image_layout: str | None = None
    parquet_image: str | None = None
    parquet_label: str | None = None

    def __post_init__(self) -> None:
        if self.image_layout not in (None, *LAYOUTS):
            raise RaytrainError(
                f"--raytrain-set image_layout={self.image_layout}: expected {' or '.join(LAYOUTS)}."
            )


@dataclass(frozen=True)
class SourceImage:
    origin: str
    """Where the image is, in the words of a message."""
    label: str
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Source:
    classes: dict[str, int]
    splits: dict[str, Iterator[SourceImage]]
    """Each split's images, in an order that suits sampling and is the same every time."""
    sizes: dict[str, int]
    """The number of images in each whole split."""
    form: str
    """Where the images and labels come from, in the words of a message."""
    passed_over: list[str]
    """The images, or the Parquet files, that are in no split."""
    unreadable: list[str] = field(default_factory=list)
    """What is wrong with each file that could not be read."""

    def describe(self, count: int) -> str:
        """Says what was found, of which up to `count` images of each split are used."""
        present = [split for split in SPLITS if split in self.sizes]
        sizes = ", ".join(f"{split} {self.sizes[split]:,}" for split in present)
        noun = "class" if len(self.classes) == 1 else "classes"
        names = first_few(list(self.classes))
        text = f"{sizes} in {self.form}, of {len(self.classes):,} {noun} ({names})."
        if max(self.sizes.values()) > count:
            text += f" Up to {count:,} of each split are used."
        if self.passed_over:
            files, example = plural(len(self.passed_over), "file"), self.passed_over[0]
            text += f" Passed over: {files} without a split or a class, such as {example}."
        if reasons := self.unreadable:
            text += f" Passed over as unreadable: {len(reasons):,}. {' '.join(reasons[:3])}"
        if missing := [split for split in SPLITS if split not in present]:
            text += f" A case that asks for {' or '.join(missing)} reads {present[0]}."
        return text


def check_unreadable(reasons: list[str], readable: int) -> None:
    """Raises if too many files were unreadable to be passed over."""
    count = len(reasons)
    if count > max(min(_MOST_UNREADABLE, 2 * readable), _MOST_UNREADABLE_SHARE * readable):
        summary = f"{count:,} of the {count + readable:,} that were tried are unreadable."
        raise RaytrainError(f"{summary} {reasons[0]}" if count > 1 else reasons[0])
