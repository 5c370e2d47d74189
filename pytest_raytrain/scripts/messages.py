"""The messages that pass, pickled, between pytest and the process of a script."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pytest_raytrain.cluster.handle import Cluster
from pytest_raytrain.cluster.shape import Shape
from pytest_raytrain.measure.fits.monitor import RankMessage
from pytest_raytrain.measure.ranks.rank_meters import Limit
from pytest_raytrain.measure.streams.timing import Stretch
from pytest_raytrain.model.stage_seconds import StageTotals
from pytest_raytrain.process.stacks.samples import Sample
from pytest_raytrain.ray_compat.datasets.dataset_run import Sighting
from pytest_raytrain.sandbox.places import Writable
from pytest_raytrain.scripts.targets import Target

Cutting = Literal["never", "if long", "always"]


@dataclass(frozen=True)
class GivenCluster:
    """The script's `ray.init` joins this cluster, whatever it asks for."""

    shape: Shape
    cluster: Cluster
    devices: list[str]


@dataclass(frozen=True, kw_only=True)
class Launch:
    target: Target
    import_path: list[str]
    """The test can import from these folders."""
    project: Path
    folder: Path
    """This folder is temporary, and has a short path."""
    writable: Writable | None
    """This is None for a script that runs in place."""
    cluster: GivenCluster | None
    is_repeated: bool
    """A run of a test or of a comparison is repeated, and ends with its fit."""
    warms_up_workers: bool = False
    """Ray Data's workers then start as it connects, since a test's other rounds have warm ones."""
    cutting: Cutting = "never"
    """This says when its writes are cut into rounds."""
    count: bytes | None = None
    """Unpickling this function of a batch imports Ray, so that waits until the script has."""
    is_profiled: bool = False
    tasks_to_count: float = 0
    """Each step of its datasets is counted in this many tasks."""
    timeout_s: float


@dataclass(frozen=True)
class FitOrder:
    checkpoints: bytes | None
    """This pickled place replaces the trainer's own storage."""
    limit: Limit | None = None


class EndJob:
    """The writes that are under way may finish, and no other begins."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The totals since the script began, unless a field says otherwise."""

    seconds: float = 0.0
    imports_s: float = 0.0
    connecting_s: float = 0.0
    fit_s: float = 0.0
    activity: Literal["importing", "starting Ray", "running"] = "running"
    place: tuple[str, int] | None = None
    """This is the script's innermost line at this moment."""
    has_connected: bool = False
    has_own_cluster_instead: bool = False
    """It asked for a cluster that was running already, and got a new one."""
    may_train: bool = False
    """It has imported Ray Train."""
    nodes: list[str] = field(default_factory=list)
    """Its workers on this machine tell where they are under these names."""
    stage_totals: StageTotals = field(default_factory=StageTotals)
    sightings: list[Sighting] = field(default_factory=list)
    """These are only the ones that have changed since the last progress."""
    drawn_rows: int | None = 0
    """Only whole passes count. It is None if the batches cannot be counted."""
    samples: dict[Sample, float] = field(default_factory=dict)
    """These are only the ones since the last progress."""
    referenced_bytes: float | None = None
    store_totals: tuple[float, float] | None = None
    deaths: dict[str, int] = field(default_factory=dict)

    @property
    def working_s(self) -> float:
        return self.seconds - self.imports_s - self.connecting_s


@dataclass(frozen=True)
class Started:
    pid: int


@dataclass(frozen=True)
class FitBegins:
    """The script waits for a `FitOrder`."""

    place: tuple[str, int] | None


@dataclass(frozen=True)
class FromRanks:
    messages: list[RankMessage]


@dataclass(frozen=True)
class FitEnded:
    durations: dict[str, float]
    result: bytes | None


@dataclass(frozen=True)
class Cut:
    """The stretch is None at the moment of a cut. The next message has the one that ended there."""

    stretch: Stretch | None


class IsLong:
    """The script's job has written enough to be cut into rounds."""


@dataclass(frozen=True)
class Warned:
    text: str


@dataclass(frozen=True)
class Refused:
    """The script cannot be measured, or would wait forever."""

    reason: str


@dataclass(frozen=True)
class Ended:
    failure: str | None
    """If the script failed, this follows its name in a message."""


Order = FitOrder | EndJob
News = (
    Started | Progress | FitBegins | FromRanks | FitEnded | Cut | IsLong | Warned | Refused | Ended
)
