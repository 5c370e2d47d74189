"""A user's images before they are copied, and how to find them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.layout import LAYOUTS, SPLITS
from pytest_raytrain.text import plural

_FEW, _SMALL_PART = 10, 0.02


@dataclass(frozen=True)
class Choices:
    """For data that could be read in two ways. Each is a key of --raytrain-set."""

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
    """For messages."""
    label: str
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Unreadable:
    """A few damaged files are passed over. More of them mean that the data is not what it seems."""

    reasons: list[str] = field(default_factory=list)

    def check(self, readable: int) -> None:
        count = len(self.reasons)
        if count > max(min(_FEW, 2 * readable), _SMALL_PART * readable):
            head = f"{count:,} of the {count + readable:,} that were tried are unreadable. "
            raise RaytrainError((head if count > 1 else "") + self.reasons[0])


@dataclass(frozen=True)
class Source:
    classes: dict[str, int]
    splits: dict[str, Iterator[SourceImage]]
    sizes: dict[str, int]
    """Of the whole splits, and not of their samples."""
    form: str
    passed_over: list[str] = field(default_factory=list)
    """The images, or the Parquet files, that are in no split."""
    unreadable: Unreadable = field(default_factory=Unreadable)

    def describe(self, count: int) -> str:
        sizes = ", ".join(f"{one} {self.sizes[one]:,}" for one in SPLITS if one in self.sizes)
        names = ", ".join([*list(self.classes)[:3], *["…"][: len(self.classes) > 3]])
        text = f"{sizes} in {self.form}, of {len(self.classes):,} "
        text += f"{'class' if len(self.classes) == 1 else 'classes'} ({names})."
        if max(self.sizes.values()) > count:
            text += f" Up to {count:,} of each split are used."
        if self.passed_over:
            files = plural(len(self.passed_over), "file")
            text += (
                f" Passed over: {files} without a split or a class, such as {self.passed_over[0]}."
            )
        if reasons := self.unreadable.reasons:
            text += f" Passed over as unreadable: {len(reasons):,}. {' '.join(reasons[:3])}"
        if missing := [one for one in SPLITS if one not in self.sizes]:
            first = next(one for one in SPLITS if one in self.sizes)
            text += f" A case that asks for {' or '.join(missing)} reads {first}."
        return text
