"""Finding and reading the one baseline that serves a test."""

from dataclasses import dataclass
from pathlib import Path

from pytest_raytrain.model.measurement import Key, Measurement, Run
from pytest_raytrain.results import baseline_file
from pytest_raytrain.results.baselines import Baselines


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


def find_baseline(
    baselines: Baselines, key: Key, other_name: str | None = None, *, only_own: bool = False
) -> StoredBaseline | None:
    if measurement := baselines.load(key):
        path = baselines.path(key)
        return StoredBaseline(path=path, key=key, measurement=measurement, is_own=True)
    if only_own or not (elsewhere := baselines.serving(key, other_name)):
        return None
    baseline = baseline_file.read(elsewhere)
    assert baseline
    return StoredBaseline(
        path=elsewhere, key=baseline.key, measurement=baseline.measurement, is_own=False
    )
