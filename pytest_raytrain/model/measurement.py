"""What is measured and stored: a measurement is runs, and a run is rounds of raw readings."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationInfo, model_validator

Verdict = Literal["ok", "improved", "new", "inconclusive", "changed", "regressed"]
"""The verdicts stand in order, from the best to the worst."""

# The kinds of measurement. A file may name one that a later release has added.
CALL, PASS, STREAM, BENCHMARK = "call", "pass", "stream", "benchmark"
JOB, STEADY_JOB, FIT, UNDER_FAULTS = "job", "steady job", "fit", "fit under faults"
# These kinds run without a pause, and are cut into rounds by the clock.
CONTINUOUS = (STREAM, STEADY_JOB)
# These metrics are the time of a run's warm-up round, and the wait for a first batch.
WARM_UP, FIRST_BATCH = "warm_up_s", "first_batch_s"
STARTUP, PEAK_MEMORY = "startup_s", "peak_memory_bytes"
PEAK_GPU_MEMORY = "peak_gpu_memory_bytes"
MEMORY_GROWTH = "memory_growth_bytes_per_s"
# These are all that the object stores held, and the part of it to which Ray had a reference.
PEAK_STORE, PEAK_REFERENCED = "peak_object_store_bytes", "peak_referenced_bytes"
# These metrics count the deaths of workers, which Ray hides by running their work again.
MEMORY_KILLS, CRASHES, ACTOR_RESTARTS = DEATHS = "memory_kills", "worker_crashes", "actor_restarts"
# These are the metrics of a fit under faults, and of the parts of its recovery.
RECOVERY = "recovery_s"
GOODPUT = "goodput"
PARTS = {part: f"recovery_{part}_s" for part in ("detect", "restart", "download", "load", "replay")}
# A file is validated in this context if its format has no fields but those known here.
CLOSED = {"closed": True}

Better = Literal["higher", "lower"]
TIME_UNITS = ("s", "ms", "us", "µs", "ns", "sec", "seconds", "min")

# This is far beyond any real figure, and small enough that sums and squares stay finite.
LARGEST = 1e30
Positive = Annotated[float, Field(ge=1 / LARGEST, le=LARGEST)]
Seconds = Annotated[float, Field(ge=0, le=LARGEST)]
Amount = Annotated[float, Field(ge=0, le=LARGEST)]
Cores = Annotated[float, Field(ge=0, le=1e6)]
Samples = dict[str, list[Annotated[float, Field(ge=-LARGEST, le=LARGEST)]]]


class Model(BaseModel):
    """Fields that a later release has added are kept, and written back."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, extra="allow")

    @model_validator(mode="after")
    def _known_fields_only(self, info: ValidationInfo) -> Self:
        if info.context == CLOSED and self.model_extra:
            raise ValueError(f"unknown field {next(iter(self.model_extra))}")
        return self

    def but(self, **fields: object) -> Self:
        """Returns a copy with other values for these fields, checked as a new record is."""
        if unknown := fields.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_validate(dict(self) | fields)


class Reading(Model):
    """The machine during one round. CPU figures are in cores, averaged over the round."""

    probes: dict[str, Positive]
    """A probe is the CPU seconds of a fixed piece of work, named with its library's version."""
    cpus: Positive
    own: Cores
    busiest: Cores
    """The busiest process of ours used this much."""
    others: Cores
    """Other programs used this much while they competed with us."""
    steal: Cores
    waited: Cores | None = None
    """This many of our threads were ready to run, and had no core."""
    inline: dict[str, Positive] | None = None
    """The measuring thread ran these probes itself, just before and after the round."""
    memory: Annotated[int, Field(ge=0, le=10**30)] | None = None
    """Our processes held at most this many bytes."""
    gpu: Annotated[float, Field(ge=0, le=1)] | None = None
    """The busiest of our GPUs ran a kernel for this part of the round."""
    gpu_least: Annotated[float, Field(ge=0, le=1)] | None = None
    """This is the least busy GPU's part. It is 0 where another program may have used a GPU."""
    gpu_memory: Annotated[int, Field(ge=0, le=10**30)] | None = None
    """We held at most this many bytes on one GPU."""
    gpu_unread: bool | None = None
    """Whether the work may have used a GPU whose utilisation is not known."""
    coarse: bool | None = None
    """Whether the kernel's CPU clocks tick too seldom to time a probe."""
    seconds: Positive | None = None
    """The round lasted this long, where its own seconds are those of a mean call."""

    @property
    def all_probes(self) -> dict[str, float]:
        return self.probes | (self.inline or {})


class Operator(Model):
    """One of Ray Data's operators during a round. The stages that it fuses share its tasks."""

    stages: list[str]
    cpu_s: Seconds
    blocks: Seconds
    used_blocks: Seconds
    """This many blocks reached the consumer. The operator makes more while it runs ahead."""
    tasks: Seconds = 0.0
    submitted_s: Seconds = 0.0
    """This sums each task's time from submission until Ray Data saw it end. Actors have 0."""
    backpressure_s: Seconds = 0.0
    most_tasks: Positive | None = None
    """Its settings and the cluster allow this many tasks at once. None means no limit."""
    num_cpus: Cores = 0.0
    """Each task reserves this many CPUs."""
    free_cpus: Cores = 0.0
    """The dataset may reserve this many CPUs besides its pools of a fixed size."""
    kept_cpus: Cores = 0.0
    """Ray Data keeps this many of the free CPUs for the other operators, even if they idle."""
    fixed_pool: bool = False
    size: Positive | None = None
    """The user has limited its tasks, or fixed its pool of actors, to this number."""
    blocks_in: Seconds | None = None
    rows_in: Seconds | None = None
    """It got these blocks and rows."""


class Phase(Model):
    """Stages of a job that passed blocks to each other while they worked."""

    stages: list[str]
    seconds: Seconds
    is_critical: bool = True
    """Off the job's critical path, `seconds` are only those in which nothing on it worked."""
    rival: str | None = None
    lead_s: Seconds = 0.0
    """If they ended over `lead_s` sooner, the job would wait for the branch of `rival`."""


class Stages(Model):
    """Where a round's time went, in seconds, by the name of each stage."""

    read: dict[str, Seconds] = {}
    preprocess: dict[str, Seconds] = {}
    """The seconds of reading and of preprocessing are summed over all tasks."""
    start_up: dict[str, Seconds] | None = None
    """These stages held the tasks up. It is None where that was not timed."""
    at_once: dict[str, int] | None = None
    """Each of the producers' stages ran at most this many tasks at the same time."""
    consumer: dict[str, Seconds] = {}
    starved: Seconds = 0.0
    """One rank waited this long for the producers. The consumer's seconds are one rank's too."""
    ranks: Annotated[int, Field(gt=0, le=10**9)] = 1
    operators: list[Operator] | None = None
    phases: list[Phase] | None = None
    rows_delivered: Seconds | None = None
    rows_drawn: Seconds | None = None
    """Ray Data counts the delivered rows in whole blocks, and the drawn rows in batches."""
    consumer_cpu: dict[str, Seconds] | None = None
    """These are the CPU seconds of the consumer's stages over all ranks, where they were read."""
    collate_threads: Annotated[int, Field(gt=0, le=10**9)] | None = None
    """Each rank collates in this many threads."""


class Round(Model):
    rows: Annotated[int, Field(gt=0, le=10**30)]
    seconds: Positive
    batches: Annotated[int, Field(gt=0)] | None = None
    samples: Samples = {}
    machine: Reading | None = None
    stages: Stages | None = None
    pair: int | None = None
    """Side by side, the other side's rounds of this number ran in turn with it."""
    sliced: bool | None = None
    """Whether the two sides took their turns in slices."""


class Inputs(Model):
    """What a test ran with. Files are named relative to the folder that tests are named from."""

    files: dict[str, str]
    """The test reached these files, each of which has git's blob id."""
    other_files: str | None = None
    """This is a digest of the other files that count. It is None outside git, and from 0.3."""
    used_untracked: bool | None = None
    """Whether it may have read a file that git neither tracked nor ignored."""
    packages: dict[str, str] = {}
    on_workers: dict[str, str] | None = None
    """An attached cluster's nodes had these versions, which are not the driver's."""


class Run(Model):
    rounds: Annotated[list[Round], Field(min_length=1)]
    warm_up: Round | None = None
    samples: Samples = {}
    """These samples were recorded outside any round."""
    cut: bool | None = None
    """Whether the size of a fit's rounds was chosen by the clock."""
    forked: bool | None = None
    """Whether the workers that started before its counted rounds were forks."""
    guessed: str | None = None
    """This says what was taken to be the work, where the test did not say."""
    versions: dict[str, str] = {}
    distributions: str | None = None
    """This is a digest of all the installed packages."""
    commit: str | None = None
    dirty: bool | None = None
    """Whether the working tree differed from that commit."""
    edits: dict[str, str] | None = None
    """In a dirty tree, git's blob id of each file that differed, or "" for one that was deleted.
    Of the files that git did not track, only Python's are listed."""
    processor: str | None = None
    """This is the processor's model, as the facts of the machine class have it."""
    architecture: str | None = None
    """Another architecture has another build of torch, which may fuse other operations."""
    time: str | None = None
    """The run was measured at this time, in ISO 8601 and UTC."""
    inputs: Inputs | None = None
    """Only the inputs of a measurement's last run count. They are None if they are unknown."""


class Metric(Model):
    unit: str
    better: Better
    adjusted: bool = False
    """Whether it is a duration that follows the machine's speed."""


class Check(Model):
    """A small summary of the work's output."""

    value: JsonValue
    rtol: Annotated[float, Field(ge=0)]


class CountPlace(Model):
    value: Amount
    line: str | None = None
    """This is the user's `file:line`."""


class Count(Model):
    """Work that does not depend on the machine's speed, for one row."""

    value: Amount
    rows: Annotated[int, Field(gt=0, le=10**30)]
    """The work has this many rows, by which a growth is weighed."""
    error: Amount | None = None
    """Where only some steps or tasks were counted and they differ, this is the standard error."""
    only_with: str | None = None
    """It can be compared only with a count that has the same, such as a device."""
    places: dict[str, CountPlace] = {}


class Measurement(Model):
    kind: str | None = None
    """It is None in format 1, which does not record the kind."""
    unit: str = "rows"
    work: dict[str, JsonValue] = {}
    metrics: dict[str, Metric] = {}
    checks: dict[str, Check] | None = None
    counts: dict[str, Count] | None = None
    """It is None where the work was not counted, and empty where it had nothing to count."""
    untimed: bool | None = None
    """Whether the work ran once for its counts, so that its seconds mean nothing."""
    runs: Annotated[list[Run], Field(min_length=1)]

    @property
    def of_fits(self) -> bool:
        """Whether each run is a fit."""
        return self.kind in (FIT, UNDER_FAULTS)


class Machine(Model):
    """A class of machines whose figures can be compared."""

    name: str
    facts: dict[str, str] = {}


class Key(Model):
    """A key names the test, the machine class and the setting that a baseline belongs to."""

    test: str
    machine: Machine
    setting: dict[str, str] = {}

    @property
    def place(self) -> str:
        """Returns the machine class and the setting in words."""
        setting = (f"{name} {value}" for name, value in sorted(self.setting.items()))
        return ", ".join([self.machine.name, *setting])
