"""Reading the versions that one lock or requirements file asks for, and how to install each."""

import contextlib
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

DEPENDENCY_FILES = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock[^/]*\.toml"
    r"|[^/]*(requirements|constraints)[^/]*(/[^/]*)?\.(txt|in|lock)"
    r"|(environment|conda)[^/]*\.ya?ml)$"
)
UV_LOCK = "uv.lock"
_NOT_FROM_AN_INDEX = {"git", "url", "path", "file", "vcs", "archive"}
_OF_THE_PROJECT = {"editable", "virtual", "directory"}
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(\S+)")
# These lines name a package by a URL, or with conda's syntax, and not as a requirement does.
_EGG = re.compile(r"(?:-e\s+|--editable[ =]+)?(\S+://\S+[#&]egg=([\w.-]+)\S*)")
_WHEEL = re.compile(r"((?:[^@\s]*/)?([\w.]+)-[^/\s]+\.whl\S*)")
_CONDA = re.compile(r"(?m)^\s*-\s*(?:\S+::)?([\w.-]+)\s*(==?)\s*(\d[\w.]*\w|\d)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_INDEX_OPTION = re.compile(
    r"-i|-f|--(?:(?:extra-)?index-url|no-index|find-links|trusted-host|(?:no|only)-binary|pre)"
)


class Pin(NamedTuple):
    specifier: str = ""
    """This is empty where any version will do."""
    place: str = ""
    """The URL or the path that the package comes from, if that is no index."""
    index_url: str = ""
    """The index that the package must come from, if the file says so."""
    line: str = ""
    """The line of a requirements file that installs it. It is empty where no such line would."""

    @property
    def is_exact(self) -> bool:
        return bool(self.place) or self.specifier.startswith("==")


@dataclass
class PinFile:
    pins: dict[str, list[Pin]] = field(default_factory=dict)
    """The pins of each package. A lock may have one for each platform or extra."""
    options: list[str] = field(default_factory=list)
    """The lines of a requirements file that say where packages come from."""
    is_lock: bool = False
    """Whether it also names all that its packages require."""


def read_pins(name: str, read: Callable[[str], bytes]) -> PinFile | None:
    """Returns None for a kind of file whose versions are not read, or one that is damaged.

    `read` gives the content of that file and of those that it includes, or raises LookupError.
    """
    path, file = PurePath(name), PinFile(is_lock=True)
    try:
        text = _text(read(name))
        if path.suffix in (".txt", ".in") or "requirements" in path.name:
            lines = list(_lines(name, read, {name}))
            file = PinFile(options=list(filter(_INDEX_OPTION.match, lines)))
            entries = _read_lines(lines)
        elif path.name == "pyproject.toml":
            file, entries = PinFile(), _read_project(tomllib.loads(text))
        elif path.name == "Pipfile.lock":
            entries = _read_pipenv(json.loads(text))
        elif path.name in (UV_LOCK, "poetry.lock", "pdm.lock") or path.name.startswith("pylock"):
            entries = _read_lock(tomllib.loads(text))
        elif path.name.startswith("environment"):
            entries = _read_conda(text)
        else:
            return None
        for package, pin in entries:
            file.pins.setdefault(canonicalize_name(package), []).append(pin)
        # Beside a constraint's exact version, a range says nothing more.
        for pins in file.pins.values():
            pins[:] = [pin for pin in pins if pin.is_exact] or pins
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return file


def _text(content: bytes) -> str:
    return content.decode(json.detect_encoding(content))


def _lines(name: str, read: Callable[[str], bytes], seen: set[str]) -> Iterator[str]:
    """Yields the lines of a requirements file, and of the tracked files that it includes."""
    for line in re.sub(r"\\\r?\n", " ", _text(read(name))).splitlines():
        line = _COMMENT.sub("", line).strip()
        if not (include := _INCLUDE.match(line)):
            yield line
            continue
        included = posixpath.normpath(posixpath.join(posixpath.dirname(name), include[1]))
        if included not in seen:
            seen.add(included)
            with contextlib.suppress(LookupError):
                yield from _lines(included, read, seen)


def _read_conda(text: str) -> Iterator[tuple[str, Pin]]:
    """These pins have no line, as pip would give another build. One `=` allows any later digits."""
    for name, sign, version in _CONDA.findall(text):
        is_release = sign == "=" and version.replace(".", "").isdecimal()
        with contextlib.suppress(InvalidSpecifier):
            yield name, Pin(str(SpecifierSet(f"=={version}.*" if is_release else f"=={version}")))


def _read_lines(lines: Iterable[Any]) -> Iterator[tuple[str, Pin]]:
    for line in lines:
        if isinstance(line, str) and (by_url := _EGG.fullmatch(line) or _WHEEL.fullmatch(line)):
            yield by_url[2], Pin(place=by_url[1], line=by_url[1])
            continue
        try:
            requirement = Requirement(re.split(r"\s--", line)[0].strip())
        except (InvalidRequirement, TypeError):
            continue  # It is an option, a blank line, a bare path or a table.
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            pin = Pin(str(requirement.specifier), place=requirement.url or "", line=line)
            yield requirement.name, pin


def _read_project(content: dict[str, Any]) -> Iterator[tuple[str, Pin]]:
    project, of_uv = content.get("project", {}), content.get("tool", {}).get("uv", {})
    extras = project.get("optional-dependencies", {}) | content.get("dependency-groups", {})
    sources = {canonicalize_name(name): source for name, source in of_uv.get("sources", {}).items()}
    indexes = {index.get("name"): index["url"] for index in of_uv.get("index", ())}
    # Only the lock of these tools says which of their indexes a package comes from.
    has_indexes = any(
        "source" in content.get("tool", {}).get(tool, {}) for tool in ("poetry", "pdm")
    )
    for lines in (project.get("dependencies", []), *extras.values()):
        for name, pin in _read_lines(lines):
            source = sources.get(canonicalize_name(name))
            if source is None and not has_indexes:
                yield name, pin
            elif source and "index" in source:
                yield name, pin._replace(index_url=indexes[source["index"]])
            else:  # The usual index could only offer a namesake.
                yield name, pin._replace(line="")


def _read_lock(content: dict[str, Any]) -> Iterator[tuple[str, Pin]]:
    """Reads the lock of uv, Poetry or PDM, or a pylock.toml."""
    for package in (*content.get("package", ()), *content.get("packages", ())):
        name, source = package["name"], package.get("source", {})
        kinds = {*package, *source, source.get("type")}
        # The project's own files are compared one by one.
        if kinds & _OF_THE_PROJECT or not _is_for_this_platform(package):
            continue
        if kinds & _NOT_FROM_AN_INDEX and source.get("type") != "legacy":
            yield name, Pin(place=str(source or package))
            continue
        hashes = [file["hash"] for file in package.get("files", ())]
        for file in (*package.get("wheels", ()), package.get("sdist", {})):
            hashes += [f"{kind}:{value}" for kind, value in file.get("hashes", {}).items()]
        index = source.get("registry") or source.get("url") or package.get("index", "")
        yield name, _locked(name, f"=={package['version']}", index, hashes)


def _is_for_this_platform(package: Mapping[str, Any]) -> bool:
    """Returns True in doubt, as a marker may name extras or groups that only its tool knows."""
    markers = package.get("resolution-markers") or [package.get("markers") or package.get("marker")]
    return any(
        not isinstance(marker, str)
        or re.search("extra|groups", marker)
        or Marker(marker).evaluate()
        for marker in markers
    )


def _read_pipenv(content: dict[str, Any]) -> Iterator[tuple[str, Pin]]:
    sources = content.get("_meta", {}).get("sources", ())
    indexes = {source["name"]: source["url"] for source in sources}
    for name, package in (content.get("default", {}) | content.get("develop", {})).items():
        if "version" in package:
            index = indexes.get(package.get("index"), "")
            yield name, _locked(name, package["version"], index, package.get("hashes", []))
        elif not package.get("editable"):
            yield name, Pin(place=str(package))


def _locked(name: str, specifier: str, index: str, hashes: Iterable[str]) -> Pin:
    line = " ".join([name + specifier, *(f"--hash={value}" for value in hashes)])
    return Pin(specifier, index_url=index, line=line)
