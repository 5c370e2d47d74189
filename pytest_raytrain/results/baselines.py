"""The folder of baselines: MACHINE/SETTING/TEST.json."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.figures import with_inputs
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

    def serving(self, key: Key, other_name: str | None = None) -> Path | None:
        """The file of this baseline, or else of the newest one on another machine or cluster.

        `other_name` is what the test is called on another kind of cluster.
        """
        own = self.path(key)
        return own if own.exists() else next(iter(self._elsewhere(key, other_name)), None)

    def that_may_serve(self, key: Key, other_name: str | None = None) -> list[Path]:
        """As `serving`, for a test whose cluster is not known yet."""
        found = self._elsewhere(key, other_name)
        return [path for path in found if self.is_of_machine(path, key)] or found[:1]

    def is_of_machine(self, path: Path, key: Key) -> bool:
        return path.parents[1] == self.path(key).parents[1]

    def _elsewhere(self, key: Key, other_name: str | None) -> list[Path]:
        """Those of the same setting come first, as their rows and checks hold; then the newest.

        A damaged one is an error, or the test would pass as new.
        """
        names = {self.path(key.but(test=test)).name for test in (key.test, other_name or key.test)}
        ranks = {
            path: (baseline.key.setting == key.setting, baseline.measurement.runs[-1].time or "")
            for name in sorted(names)
            for path in sorted(self.folder.glob(f"*/*/{name}"))
            if (baseline := baseline_file.read(path)) and _work(baseline.key) == _work(key)
        }
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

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


def _work(key: Key) -> dict[str, str]:
    """The part of its setting that says what is done, and not where."""
    place = ("cluster", "object_store")
    return {name: value for name, value in key.setting.items() if name not in place}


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
    runs, metrics = stored.runs + new.runs, stored.metrics | new.metrics
    checks = (new.checks or {}) | (stored.checks or {}) or None
    both = stored.but(kind=new.kind, runs=runs, metrics=metrics, checks=checks)
    return with_inputs(both, runs[-1].inputs)
