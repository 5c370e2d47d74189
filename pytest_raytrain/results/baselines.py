"""The folder of baselines: MACHINE/SETTING/TEST.json."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.measurement import Key, Measurement
from pytest_raytrain.results import baseline_file
from pytest_raytrain.results.files import locked, remove_drafts, write_atomically
from pytest_raytrain.text import digest, printable, slug


@dataclass(frozen=True)
class Baselines:
    folder: Path
    chosen: bool = False
    """Whether the user named the folder."""

    def path(self, key: Key) -> Path:
        name = key.machine.name
        machine = name if name == slug(name, 80) else f"{slug(name, 60)}-{digest(name)}"
        words = "-".join(value for _, value in sorted(key.setting.items()))
        setting = f"{slug(words, 50)}-{digest(key.setting, 6)}" if key.setting else "default"
        test = f"{slug(key.test.split('::', 1)[-1], 80) or 'test'}-{digest(key.test)}"
        return self.folder / machine.lstrip("-") / setting.lstrip("-") / f"{test}.json"

    def load(self, key: Key) -> Measurement | None:
        path = self.path(key)
        baseline = baseline_file.read(path)
        if baseline is None:
            return None
        if self.path(baseline.key) != path:
            raise RaytrainError(
                f"The baseline {path} belongs to {baseline.key.test} on "
                f"{baseline.key.machine.name}, whose file is {self.path(baseline.key)}. "
                "Move it back, or delete it and run with --raytrain-save."
            )
        return baseline.measurement

    def save(self, key: Key, measurement: Measurement, *, extend: bool = False) -> Measurement:
        """Returns all that the file now holds."""
        path = self.path(key)
        try:
            with locked(path.parent):
                # Read again under the lock: another run may have added its own since we compared.
                if extend and (stored := self.load(key)):
                    measurement = _joined(stored, measurement, path)
                text = baseline_file.dumps(key, measurement)
                if len(text) > baseline_file.MAX_BYTES:
                    raise RaytrainError(
                        f"The baseline {path} would be over 10 MB, and is left as it was. "
                        "Record fewer samples, or start afresh with --raytrain-save."
                    )
                write_atomically(path, text)
                remove_drafts(path.parent)
        except OSError as error:
            raise RaytrainError(
                f"The baseline {path} could not be written, and is as it was: {error.strerror}."
            ) from None
        return measurement

    def stored(self, pattern: str = "*.json") -> Iterator[tuple[Path, baseline_file.Baseline]]:
        """Every readable baseline. A damaged one is reported by the test that needs it."""
        for path in sorted(self.folder.glob(f"*/*/{pattern}")):
            try:
                if baseline := baseline_file.read(path):
                    yield path, baseline
            except RaytrainError:
                continue

    def of_any_machine(self, key: Key) -> Path | None:
        """The file of this baseline, or else of the newest one on other machines.

        A damaged one is an error, since the test would otherwise pass as new.
        """
        own = self.path(key)
        if own.exists():
            return own
        # Whether the object store is on disk is up to the machine.
        chosen = {name: value for name, value in key.setting.items() if name != "object_store"}
        settings = chosen, chosen | {"object_store": "disk"}
        folders = {self.path(key.but(setting=setting)).parent.name for setting in settings}
        times = {
            path: baseline.measurement.runs[-1].time or ""
            for folder in sorted(folders)
            for path in sorted(self.folder.glob(f"*/{folder}/{own.name}"))
            if (baseline := baseline_file.read(path))
        }
        return max(times, key=times.__getitem__, default=None)

    def why_absent(self, key: Key) -> str | None:
        """Such as how the closest baseline of the same test differs from the missing one."""
        if self.chosen and not self.folder.is_dir():
            return printable(f"--raytrain-baselines names {self.folder}, which does not exist")
        found = [
            (
                _differing(other.setting, key.setting),
                _differing(other.machine.facts, key.machine.facts),
                other.machine.name,
            )
            for other in (baseline.key for _, baseline in self.stored(self.path(key).name))
        ]
        if not found:
            return None
        setting, facts, name = min(found, key=lambda one: (len(one[0]), len(one[1])))
        return f"the nearest is for {name} ({'; '.join(facts + setting) or 'same hardware'})"


def _differing(there: Mapping[str, str], here: Mapping[str, str]) -> list[str]:
    return [
        f"{name} {there.get(name, 'none')} there, {here.get(name, 'none')} here"
        for name in sorted(there.keys() | here.keys())
        if there.get(name) != here.get(name)
    ]


def _joined(stored: Measurement, new: Measurement, path: Path) -> Measurement:
    if (stored.kind or new.kind, stored.unit, stored.work) != (new.kind, new.unit, new.work):
        raise RaytrainError(f"The baseline {path} was replaced during this run; not extending it.")
    for name in stored.metrics.keys() & new.metrics.keys():
        if stored.metrics[name] != new.metrics[name]:
            raise RaytrainError(
                f"The metric {name} has another unit or direction in {path}, so this run cannot "
                "extend it. Replace it with --raytrain-save."
            )
    return stored.but(
        kind=new.kind, runs=stored.runs + new.runs, metrics=stored.metrics | new.metrics
    )
