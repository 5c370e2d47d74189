"""Which of a repository's files count for every test, and which never count.

Any other file counts only for a test that reaches it.
"""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from typing import NamedTuple

from pytest_raytrain.text import digest

# These are Python, and yet no test imports them. They build what it runs, or start pytest.
_BUILD_SCRIPTS = {"setup.py", "build.py", "hatch_build.py", "pdm_build.py"}
_BUILD_SCRIPTS |= {"conanfile.py", "noxfile.py"}
_PROSE = r"(?i:(?:readme|changelog|changes|licen[cs]e|copying)(?:-\w+)?(?:\.(?:md|rst|txt))?)"
# This is a folder of baselines, followed by the name that `Baselines.path` gives one.
_BASELINE = re.compile(r"(?:(.*)/)?[\w-]+/(?:default|[\w-]*[0-9a-f]{6})/[\w-]+-[0-9a-f]{10}\.json")


class Entry(NamedTuple):
    """One version of a file, as git knows it."""

    blob: str
    is_link: bool = False


Entries = Mapping[str, Entry]
"""The files of a tree, by their names from the top of the repository."""


@dataclass(frozen=True)
class FileRules:
    """All names are from the top of the repository."""

    root: str = "."
    """The folder of the pytest project."""
    unrelated: Collection[str] = ()
    """The globs of `raytrain_unrelated`, which are relative to that folder."""
    reports: Collection[str] = ()
    baselines: str | None = None
    plugin: str | None = None
    """The folder of this plugin's source, if the repository holds that."""

    def never_counts(self, name: str) -> bool:
        """Both sides of a comparison run today's plugin, so only its bundled workloads count."""
        if self.plugin and name.startswith(f"{self.plugin}/"):
            return not name.startswith(f"{self.plugin}/workloads/")
        return name in self.reports or self._is_baseline(name)

    def always_counts(self, name: str, entry: Entry) -> bool:
        if self.never_counts(name):
            return False
        # The kernel names only the target of a link, so nothing would show that one was used.
        if entry.is_link:
            return True
        if self._prose_or_unrelated.fullmatch(name):
            return False
        return not name.endswith(".py") or posixpath.basename(name) in _BUILD_SCRIPTS

    def digest_of(self, entries: Entries, without: Collection[str]) -> str:
        """Returns one digest of the files that always count, apart from those named `without`."""
        counted = {
            name: entry.blob
            for name, entry in entries.items()
            if name not in without and self.always_counts(name, entry)
        }
        return digest(counted, 32)

    def _is_baseline(self, name: str) -> bool:
        """Other projects' baselines are included, or saving one would outdate the other."""
        if not (name.endswith(".json") and (match := _BASELINE.fullmatch(name))):
            return False
        folder = match[1] or "."
        return folder == self.baselines or "baselines" in folder.split("/")

    @cached_property
    def _prose_or_unrelated(self) -> re.Pattern[str]:
        root = "" if self.root == "." else re.escape(f"{self.root}/")
        patterns = [rf"(?:{root})?(?:{_PROSE}|docs/.*)"]
        for pattern in self.unrelated:
            glob = posixpath.normpath(posixpath.join(self.root, pattern.lstrip("/")))
            # A `*` matches across folders, and `**/` may also stand for no folder at all.
            for spelling in {glob, glob.replace("**/", "")}:
                patterns += [translate(spelling), translate(f"{spelling}/*")]
        return re.compile("|".join(patterns), re.DOTALL)
