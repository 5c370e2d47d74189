"""Where a script may write, and what it is told where it may not."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pytest_raytrain.errors import RaytrainError

VARIABLE = "RAYTRAIN_WRITABLE"
_SAME_SCHEMES = {"gcs": "gs", "s3a": "s3"}
_MOST_NAMED = 3

Writes = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Writable:
    places: list[str]
    """Each place is an absolute path without links, or a URL."""
    is_in_a_test: bool
    log: str = os.devnull
    """The file that gets a line for each place that is refused."""
    has_free_workers: bool = False
    """Whether the script runs on an attached cluster, whose workers nothing confines."""

    @classmethod
    def from_environment(cls) -> "Writable":
        return cls(**json.loads(os.environ[VARIABLE]))

    @property
    def variables(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @property
    def paths(self) -> list[str]:
        return [place for place in self.places if not is_url(place)]

    def allows(self, place: str) -> bool:
        if not is_url(place):
            return any(map(Path(os.path.realpath(place)).is_relative_to, self.paths))
        return any(_url(place).startswith(_url(url)) for url in self.places if is_url(url))

    def check(self, place: str) -> None:
        if not self.allows(place):
            place = place if is_url(place) else os.path.realpath(place)
            self.note_refusal(place)
            raise RaytrainError(self.refusal([place]))

    def note_refusal(self, place: str) -> None:
        with contextlib.suppress(OSError), Path(self.log).open("a") as log:
            log.write(f"{json.dumps(place)}\n")

    def refused(self) -> list[str]:
        """Returns the refused places, apart from bytecode, which Python can do without."""
        log = Path(self.log)
        lines = log.read_text().splitlines(keepends=True) if log.exists() else []
        places = [json.loads(line) for line in lines if line.endswith("\n")]
        return [place for place in places if "__pycache__" not in Path(place).parts]

    def refusal(self, places: Sequence[str]) -> str:
        """Returns the message. The last place is named first, as the likeliest cause of failure."""
        named = list(dict.fromkeys(reversed(places)))[:_MOST_NAMED]
        folder = named[0]
        if not is_url(folder) and Path(folder).suffix and not Path(folder).is_dir():
            folder = str(Path(folder).parent)
        remedies = (
            f"Pass --write={shlex.quote(folder)} to let it write there, or --in-place to run it "
            "with all its effects."
        )
        if self.is_in_a_test:
            remedies = f"Pass writes={folder!r} to let it write there, or have it use tmp_path."
        return (
            "The script runs in a copy of the project, and may not write to "
            f"{' or '.join(named)}. {remedies}"
        )


def is_url(place: str) -> bool:
    return "://" in place


def granted(writes: Writes) -> list[str]:
    """Returns the places, and makes missing folders, as the kernel can grant only what exists."""
    named = [writes] if isinstance(writes, str | os.PathLike) else list(writes)
    places = []
    for text in map(str, named):
        if not text:
            raise RaytrainError("An empty text is no place to write. Is a variable not set?")
        text = text.removeprefix("file://").removeprefix("local://")
        places.append(text if is_url(text) else str(_existing(Path(text).expanduser().resolve())))
    return places


def _existing(path: Path) -> Path:
    if not path.exists():
        if path.suffix:
            raise RaytrainError(
                f"The script is to write to {path}, which does not exist and may be a file or a "
                f"folder. Create it first, or name {path.parent}."
            )
        try:
            path.mkdir(parents=True)
        except OSError as error:
            raise RaytrainError(f"Cannot make the folder {path}: {error.strerror}.") from None
    return path


def _url(text: str) -> str:
    """Normalises a URL to end in a slash, so that `s3://logs` is no prefix of `s3://logs-2024`."""
    scheme, _, rest = text.partition("://")
    path = os.path.normpath("/" + rest.partition("?")[0].lstrip("/")).strip("/")
    return f"{_SAME_SCHEMES.get(scheme.lower(), scheme.lower())}://{path}{'/' if path else ''}"
