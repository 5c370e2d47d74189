"""The other side's own versions of some packages, each in a folder to lay over the environment."""

import importlib.util
import itertools
import logging
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from pytest_raytrain.compare.packages.followed import OldPin
from pytest_raytrain.compare.packages.pins import UV_LOCK, Pin, PinFile, read_pins
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.installed import LOCAL, Installed, requirements
from pytest_raytrain.model.findings import PackageChange

_DOWNLOAD_S = 1800
_SAID_CHARACTERS = 200
# uv takes only such a name for a lock in the standard format.
_EXPORTED, _REQUIREMENTS = "pylock.raytrain.toml", "raytrain-requirements.txt"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OldPackage:
    change: PackageChange
    folder: Path
    requires: list[Requirement]


@dataclass(frozen=True)
class Downloader:
    """Runs the installers in the other side's tree, so that its settings for indexes hold."""

    installed: Installed
    env: Mapping[str, str]
    tree: Path
    files: Mapping[str, PinFile]
    """The files of that tree which this environment follows."""
    folder: Path
    """The packages go into folders of their own in this one."""
    announce: Callable[[str], None]

    def packages(self, old: OldPin, have: Mapping[str, OldPackage]) -> dict[str, OldPackage]:
        """Installs the package, and what it requires unless we `have` that or a file pins it.

        It raises RaytrainError where one of them cannot be had.
        """
        packages, wanted = dict[str, OldPackage](), [old]
        pinned = {name for file in self.files.values() for name in file.pins}
        is_locked = old.file in self.files and self.files[old.file].is_lock
        while wanted:
            pin = wanted.pop(0)
            if pin.change.name in packages or pin.change.name in have:
                continue
            packages[pin.change.name] = package = self._get(pin)
            if is_locked:
                continue
            for needed in package.requires:
                now = self.installed.versions.get(needed.name)
                if not (needed.url or needed.name in pinned or allows(needed, now)):
                    change = PackageChange(needed.name, str(needed.specifier) or ">=0", now)
                    wanted.append(by_name(change)._replace(file=old.file))
        return packages

    def _get(self, old: OldPin) -> OldPackage:
        name, pin, is_of_uv = old.change.name, old.pin, Path(old.file).name == UV_LOCK
        if pin is None:
            raise RaytrainError(f"{old.change.before} is not one version")
        if not (pin.line or is_of_uv):
            raise RaytrainError("it is from a URL, a path or conda, so no index is asked for it")
        self.announce(name + pin.specifier)
        target = Path(tempfile.mkdtemp(dir=self.folder))
        if is_of_uv:
            self._install_from_uv_lock(name, pin, old.file, target)
        else:
            self._install_line(name, pin, old.file, target)
        # A tool's own settings, such as an override, can replace the version that it was asked for.
        distribution = next(iter(metadata.distributions(name=name, path=[str(target)])), None)
        version = distribution.version if distribution else "nothing"
        if not (distribution and SpecifierSet(pin.specifier).contains(version, prereleases=True)):
            raise RaytrainError(f"the installer gave {version} for {name}{pin.specifier}")
        change = old.change if pin.place else old.change._replace(before=version)
        return OldPackage(change, target, list(requirements(distribution)))

    def _install_from_uv_lock(self, name: str, pin: Pin, file: str, target: Path) -> None:
        """uv exports the one package with its address and its hash, and resolves nothing anew."""
        lock, uv = self.tree / file, self._uv()
        content, exported = tomllib.loads(lock.read_text()), lock.with_name(_EXPORTED)
        others = {package["name"] for package in content["package"]} - {name}
        export = [uv, "export", "--frozen", "--all-packages", "--all-extras", "--all-groups"]
        export += [f"--python={sys.executable}", f"--output-file={exported}"]
        export += [f"--no-emit-package={other}" for other in sorted(others)]
        for left_out in _ways_around(content.get("conflicts", ())):
            self._run([*export, *left_out], lock.parent)
            pins = (read_pins(_EXPORTED, lambda _: exported.read_bytes()) or PinFile()).pins
            if any(other.specifier == pin.specifier for other in pins.get(name, ())):
                break
        install = [uv, "pip", "install", f"--python={sys.executable}", f"--target={target}"]
        self._run([*install, "--requirement", str(exported)], lock.parent)
        exported.unlink()

    def _install_line(self, name: str, pin: Pin, file: str, target: Path) -> None:
        if "constraints" in file:  # It holds for whatever file is installed, and so for its index.
            file = next((other for other in (file, *self.files) if self.files[other].options), file)
        options = self.files[file].options if file else []
        if pin.index_url:  # For pip the first line decides, and for uv the second.
            options = [f"--index-url {pin.index_url}", f"--extra-index-url {pin.index_url}"]
        path = (self.tree / file).parent / _REQUIREMENTS if file else self.tree / _REQUIREMENTS
        path.write_text("\n".join([*options, pin.line]))
        command = [*self._installer(name), "--no-deps", f"--target={target}"]
        # Building a package runs its code, so the project must have named that very file.
        if not (pin.place or "--hash" in pin.line):
            command.append("--only-binary=:all:")
        self._run([*command, "--requirement", str(path)], path.parent)
        path.unlink()

    def _run(self, command: Sequence[str], directory: Path) -> None:
        # A constraint or an override from outside the old tree would hold it to today's version.
        todays = ("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_OVERRIDE")
        env = {name: value for name, value in self.env.items() if name not in todays}
        try:
            done = subprocess.run(
                [*command, "--quiet"],
                cwd=directory,
                env=env | {"PIP_CONSTRAINT": os.devnull},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_DOWNLOAD_S,
            )
        except subprocess.TimeoutExpired:
            raise RaytrainError(f"its download took over {_DOWNLOAD_S} s") from None
        except OSError as error:
            raise RaytrainError(f"{Path(command[0]).name} did not run ({error.strerror})") from None
        if done.returncode:
            said = re.sub(r"\S+://\S+", "…", done.stderr)  # An index's address may hold a token.
            _log.info("The installer said:\n%s", said)
            errors = re.split(r"(?im)^\W*error:", said)
            last = " ".join(errors[-1].split())[:_SAID_CHARACTERS]
            raise RaytrainError(f"it could not be installed ({last})")

    def _installer(self, name: str) -> list[str]:
        """Returns the tool that installed today's, as pip and uv have their own index settings."""
        distributions = self.installed.distributions
        today = distributions.get(name) or distributions.get("pytest")
        by_uv = today is not None and (today.read_text("INSTALLER") or "").strip() == "uv"
        if not by_uv and importlib.util.find_spec("pip"):
            options = ["--no-input", "--no-user", "--disable-pip-version-check"]
            return [sys.executable, "-P", "-m", "pip", "install", *options]
        return [self._uv(), "pip", "install", f"--python={sys.executable}"]

    def _uv(self) -> str:
        path = os.pathsep.join([sysconfig.get_path("scripts"), self.env.get("PATH", os.defpath)])
        if uv := self.env.get("UV") or shutil.which("uv", path=path):
            return uv
        raise RaytrainError("uv is needed to install it, and is not on the PATH")


def _ways_around(conflicts: Sequence[Sequence[Mapping[str, str]]]) -> Iterator[list[str]]:
    """Yields uv's options for each way to keep just one of the extras or groups that conflict."""
    for kept in itertools.product(*conflicts):
        rest = [member for conflict in conflicts for member in conflict if member not in kept]
        yield [
            f"--no-{kind}={member[kind]}"
            for member in rest
            for kind in ("extra", "group")
            if kind in member
        ]


def allows(requirement: Requirement, version: str | None) -> bool:
    """Nothing is known against a package that did not come from an index."""
    if version is None or version.startswith(LOCAL):
        return version is not None
    return requirement.specifier.contains(version, prereleases=True)


def by_name(change: PackageChange) -> OldPin:
    """Returns a pin for a package that no file pins, to be taken from the usual index.

    A baseline is a file that anyone may have written, so nothing but a version gets through.
    """
    before = change.before or ""
    # A stranger may hold its name on an index.
    if before.startswith(LOCAL) or (change.now or "").startswith(LOCAL):
        return OldPin(change, Pin())
    try:
        parsed = Requirement(f"{change.name}{'' if before[:1] in '<>=!~' else '=='}{before}")
    except InvalidRequirement:
        return OldPin(change, None)
    if parsed.name != change.name or parsed.url or parsed.marker:
        return OldPin(change, None)
    return OldPin(change, Pin(str(parsed.specifier), line=str(parsed)))
