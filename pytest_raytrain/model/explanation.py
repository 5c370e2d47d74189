"""What limits a test's rate, and what that rate would become. `report/` has the words."""

from typing import Literal

from pytest_raytrain.model.measurement import Model

Reason = Literal[
    "cost",
    "parallelism",
    "blocks",
    "scheduling",
    "backpressure",
    "start",
    "store",
    "cores",
    "unclear",
]
Workers = Literal["task", "actor", "thread"]
# A consumer is fed if it is busy for this part of the time, which is MLPerf Storage's usual floor.
FED = 0.9
# A job's rate is also predicted for this many times its input.
LARGER = 100


class Settings(Model):
    """New values for an operator's arguments. None leaves one as it is."""

    size: int | None = None
    """This is the size of its pool of tasks or actors."""
    num_cpus: float | None = None
    batch_size: int | None = None
    blocks: int | None = None
    """Its input would be in this many blocks."""


class Scaling(Model):
    """A job takes `fixed_s` whatever its input, and `s_per_row` on top."""

    fixed_s: float
    s_per_row: float
    least_rows_per_s: float
    most_rows_per_s: float
    """The rate is predicted to lie between these for `LARGER` times the input."""


class Prediction(Model):
    stage: str
    count: int | None = None
    workers: Workers | None = None
    """The stage would have `count` of these workers. Without a count, it would cost nothing."""
    fused_with: list[str] = []
    """The stages that run in the same tasks, and so would have to change with it."""
    needs_cpus: bool = False
    """Whether the workers would reserve more of Ray's CPUs than are free."""
    settings: Settings | None = None
    rows_per_s: float
    next_bottleneck: str


class Explanation(Model):
    bottleneck: str
    reason: Reason = "cost"
    starved: float | None = None
    """The share of the time in which the consumer waited for a batch. A job has no consumer."""
    s_per_row: float | None = None
    count: int | None = None
    workers: Workers | None = None
    """The bottleneck costs `s_per_row`, and `count` of these workers may run it at once."""
    busy: float | None = None
    """The share of the time for which its workers were busy."""
    computing: float | None = None
    """The share of their busy time in which they used a core."""
    kept_cpus: float | None = None
    """The CPUs that Ray Data keeps from them for other operators."""
    settings: Settings | None = None
    """These would give it more workers, where it has too few at work."""
    fixed_s: float | None = None
    """A bottleneck that is a part of the start takes this long in each pass, epoch or job."""
    rival: str | None = None
    lead_s: float | None = None
    """The branch of the stage `rival` ran beside the bottleneck's, and ended `lead_s` sooner."""
    scaling: Scaling | None = None
    cores: float | None = None
    cpu_s_per_row: float | None = None
    cores_needed: float | None = None
    consumers_fed: float | None = None
    """`cores_needed` and `consumers_fed` are predicted, for a consumer that has a step."""
    gains: dict[str, float] = {}
    """The predicted rise of the rate if a stage cost nothing, by the stage's name."""
    predictions: list[Prediction] = []
