"""The folder of baselines, in which each file is MACHINE/SETTING/TEST.json."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.model.figures import with_inputs
from pytest_raytrain.model.measurement import Key, Machine, Measurement, Run
from pytest_raytrain.results import baseline_file
from pytest_raytrain.results.files import locked, remove_drafts, write_atomically
from pytest_raytrain.text import digest, printable, slug


@dataclass(frozen=True, kw_only=True)
class StoredBaseline:
    path: Path
    key: Key
    measurement: Measurement
    is_own: bool
    """Whether it is of the test's own machine class and cluster, so that its rounds can judge."""

    @property
    def run(self) -> Run:
        """The latest run says which code and inputs the baseline stands for."""
        return self.measurement.runs[-1]


@dataclass(frozen=True)
class Baselines:
    folder: Path
    chosen: bool = False
    """This is true if the user named the folder."""
    read: Callable[[Path], baseline_file.Baseline | None] = baseline_file.read

    def reading_once(self) -> "Baselines":
        """Returns a view that remembers each file, and so is not for saving."""
        return replace(self, read=cache(self.read))

    def path(self, key: Key) -> Path:
        name = key.machine.name
        machine = name if name == slug(name, 80) else f"{slug(name, 60)}-{digest(name)}"
        words = "-".join(value for _, value in sorted(key.setting.items()))
        setting = f"{slug(words, 50)}-{digest(key.setting, 6)}" if key.setting else "default"
        return self.folder / machine.lstrip("-") / setting.lstrip("-") / _file_name(key.test)

    def load(self, key: Key) -> Measurement | None:
        path = self.path(key)
        baseline = self.read(path)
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
                # It is read again under the lock, as another run may have extended it meanwhile.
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
        """Yields every readable baseline whose file's name matches, with its path."""
        return _readable(self.folder.glob(f"*/*/{pattern}"))

    def of_other_tests(self, tests: Iterable[str]) -> Iterator[tuple[Path, baseline_file.Baseline]]:
        """Yields every readable baseline that belongs to none of these tests, with its path."""
        names = set(map(_file_name, tests))
        return _readable(path for path in self.folder.glob("*/*/*.json") if path.name not in names)

    def own(self, key: Key) -> StoredBaseline | None:
        if (measurement := self.load(key)) is None:
            return None
        return StoredBaseline(path=self.path(key), key=key, measurement=measurement, is_own=True)

    def serving(self, key: Key, other_name: str | None = None) -> StoredBaseline | None:
        """Returns the test's own baseline, or else the newest one of another machine or cluster.

        `other_name` is what the test is called on another kind of cluster.
        """
        if own := self.own(key):
            return own
        others = self._same_work(key, other_name)
        return replace(others[0], is_own=False) if others else None

    def with_counts(self, key: Key) -> StoredBaseline | None:
        """Returns the test's newest baseline that has counts, from any machine or cluster.

        A save on one machine so accepts a heavier pipeline on all of them. One of the same setting
        leads, since a save on GPUs says nothing of torch's work on a CPU.
        """
        for baseline in self._same_work(key, None):
            if baseline.measurement.counts is not None:
                return replace(baseline, is_own=baseline.path == self.path(key))
        return None

    def that_may_serve(self, key: Key, other_name: str | None = None) -> list[StoredBaseline]:
        """Returns each baseline that `serving` could choose, once the test's cluster is known."""
        baselines = self._same_work(key, other_name)
        return [baseline for baseline in baselines if baseline.is_own] or baselines[:1]

    def _same_work(self, key: Key, other_name: str | None) -> list[StoredBaseline]:
        """Returns the test's baselines of this work on any machine and cluster, newest first.

        Those of the very same setting lead, since their rows and checks hold here too. A damaged
        file is an error, since the test would otherwise pass as new.
        """
        machine_folder = self.path(key).parents[1]
        baselines = [
            StoredBaseline(
                path=path,
                key=baseline.key,
                measurement=baseline.measurement,
                is_own=path.parents[1] == machine_folder,
            )
            for name in sorted({_file_name(key.test), _file_name(other_name or key.test)})
            for path in sorted(self.folder.glob(f"*/*/{name}"))
            if (baseline := self.read(path)) and _work(baseline.key) == _work(key)
        ]
        return sorted(
            baselines,
            key=lambda baseline: (baseline.key.setting == key.setting, baseline.run.time or ""),
            reverse=True,
        )

    def why_absent(self, key: Key, serving: Key | None = None) -> str | None:
        """Returns a hint for a missing baseline, such as how the one that serves differs."""
        if self.chosen and not self.folder.is_dir():
            return printable(f"--raytrain-baselines names {self.folder}, which does not exist")
        others = (
            [serving] if serving else [other.key for _, other in self.stored(_file_name(key.test))]
        )
        if not others:
            return None
        nearest = min(others, key=lambda other: list(map(len, _differences(other, key))))
        setting, facts = _differences(nearest, key)
        differences = "; ".join(facts + setting) or "same hardware"
        return f"the nearest is for {nearest.machine.name} ({differences})"


def for_any_machine(key: Key) -> Key:
    """Returns the key of a run that timed nothing, which must replace no machine's rounds."""
    return key.but(machine=Machine(name="any-machine"))


def _file_name(test: str) -> str:
    return f"{slug(test.split('::', 1)[-1], 80) or 'test'}-{digest(test)}.json"


def _readable(paths: Iterable[Path]) -> Iterator[tuple[Path, baseline_file.Baseline]]:
    for path in sorted(paths):
        # A damaged file is reported by the test that needs it.
        with contextlib.suppress(RaytrainError):
            if baseline := baseline_file.read(path):
                yield path, baseline


def _work(key: Key) -> dict[str, str]:
    """Returns the part of the key's setting that says what is done, and not where."""
    place = ("cluster", "object_store")
    return {name: value for name, value in key.setting.items() if name not in place}


def _differences(there: Key, here: Key) -> tuple[list[str], list[str]]:
    """Returns how the settings of two keys differ, and how their machines do."""
    setting = _differing(there.setting, here.setting)
    return setting, _differing(there.machine.facts, here.machine.facts)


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
    # Counts go by the time and the versions of the last run, so they must be that run's.
    both = stored.but(kind=new.kind, runs=runs, metrics=metrics, checks=checks, counts=new.counts)
    return with_inputs(both, runs[-1].inputs)
