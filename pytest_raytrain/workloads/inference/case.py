"""One case of the batch inference suite."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal

from pytest_raytrain.model.accelerators import Accelerator
from pytest_raytrain.workloads.sizing import check_minimums

if TYPE_CHECKING:
    from pytest_raytrain.cluster.handle import Cluster
    from pytest_raytrain.storage.corpus import ImageCorpus
    from pytest_raytrain.workloads.inference.job import ImageInference


@dataclass(frozen=True, kw_only=True)
class InferenceCase:
    architecture: str = "shufflenet_v2_x0_5"
    step: Literal["full", Accelerator] = "full"
    """An accelerator's name stands for a sleep in place of the model."""
    batch_size: int = 32
    actors: int = 1

    def __post_init__(self) -> None:
        check_minimums(self, batch_size=1, actors=1)

    def __str__(self) -> str:
        model = self.architecture if self.step == "full" else self.step
        return f"{model}-bs{self.batch_size}-actors{self.actors}"

    def prepare(self, corpus: "ImageCorpus", cluster: "Cluster") -> "ImageInference":
        """Checks that the case can run, and returns its job."""
        from pytest_raytrain.workloads.inference.job import ImageInference

        return ImageInference(corpus, cluster, **asdict(self))
