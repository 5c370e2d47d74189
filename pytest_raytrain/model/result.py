"""One test's result. Each step of the test's path adds one part, and the result file is flat."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pytest_raytrain.model.explanation import Explanation
from pytest_raytrain.model.measurement import Better, Key, Machine, Measurement, Model, Verdict
from pytest_raytrain.model.observed import Observed
from pytest_raytrain.model.profile import HotSpot, Profile
from pytest_raytrain.model.rules import Rules

FORMAT = 1

Kind = Literal["start-up", "reading", "preprocessing", "consumer"]
Method = Literal["stored", "inputs", "counts", "slices", "rounds", "runs"]


class MetricResult(Model):
    value: float
    unit: str
    better: Better
    verdict: Verdict | None = None
    """It is None where the metric is not gated."""
    baseline: float | None = None
    change: float | None = None
    interval: list[float] | None = None


class CountResult(Model):
    value: float
    unit: str
    baseline: float | None = None
    """It is None where there was no count to compare with, and so is the verdict."""
    verdict: Verdict | None = None
    place: str | None = None
    """This place has changed most. It is None where the count has hardly changed."""


class StageResult(Model):
    kind: Kind
    s_per_row: float
    baseline: float | None = None


class BaselineResult(Model):
    rows_per_s: float
    rounds: int
    round_rates: list[float]
    runs: int
    commit: str | None
    versions: dict[str, str]
    measurement: Measurement | None = None
    profile: Profile | None = None


class Against(Model):
    """The other side of a comparison, whose runs then stand for the baseline."""

    name: str
    commit: str | None
    uncompared_dependencies: list[str] = []
    """These files list other dependencies there, though both sides ran with today's."""
    uncompared_inputs: dict[str, str] = {}
    """The other side could not have these changed files and packages, for these reasons."""
    slower_packages: list[str] = []
    """These upgrades were found to have cost most of the drop."""
    missing_tests: list[str] = []
    """Only the other side has these measured tests."""


class Pooling(Model):
    """What the overall change needs to know of a test that was compared side by side."""

    lasting_change: float
    """This is the test's change without a lone hiccup."""
    launch_margin: float
    """The tests of a launch share this part of the interval's half-width, in log units."""


class Overall(Model):
    """The pooled change of the tests that were compared side by side."""

    change: float
    interval: list[float]
    verdict: Verdict
    tolerance: float
    tests: int


class Ranking(Model):
    """How a case of a parametrised test stands against the best."""

    best: str | None = None
    change: float | None = None
    interval: list[float] | None = None
    pairs: int = 0
    """The case was measured in this many pairs."""
    note: str | None = None
    """This says why the case has no rank."""
    workers: int | None = None
    scaling_efficiency: float | None = None
    """This is its rate for each worker, over that of the like case with the fewest workers."""


class Conditions(Model):
    """Where a test runs and what it asks of the gate. They are fixed once it begins to measure."""

    machine: Machine | None = None
    setting: dict[str, str] = {}
    device: str | None = None
    accelerator: str | None = None
    rules: Rules | None = None


class Changed(Model):
    """How a test's inputs differ from those of its baseline or of a ref."""

    changed_inputs: list[str] | None = None
    """These files and pinned packages differ. It is None if that is unknown, and has
    `other tracked files` where only the digest shows a change."""
    other_packages: list[str] = []
    """These installed packages differ, though no pin has changed."""


class Decision(Model):
    """What the gate made of the measurement."""

    verdict: Verdict | None = None
    """It is None where the test did not get as far as the gate."""
    method: Method | None = None
    """It was compared with stored rounds, by its inputs or counts alone, or in turns so long."""
    accepted: str | None = None
    """The test passes in spite of its verdict, for this reason."""
    tolerance: float | None = None
    change: float | None = None
    interval: list[float] | None = None
    adjusted_rows_per_s: float | None = None
    pooling: Pooling | None = None
    baseline: BaselineResult | None = None


class Figures(Model):
    """The totals of the rounds that count."""

    unit: str = "rows"
    rows: int | None = None
    seconds: float | None = None
    rows_per_s: float | None = None
    batches: int | None = None
    batches_per_s: float | None = None
    rounds: int = 0
    disturbed_rounds: int = 0
    coarse_clocks: bool = False
    """Whether the kernel's CPU clocks tick too seldom to read the machine's speed."""
    metrics: dict[str, MetricResult] = {}
    counts: dict[str, CountResult] = {}


class Diagnosis(Model):
    """What limits the rate, and why it fell."""

    cause: str | None = None
    hot_spots: list[HotSpot] = []
    bound: Kind | None = None
    """This is the kind of the explanation's bottleneck."""
    explanation: Explanation | None = None
    stages: dict[str, StageResult] = {}
    advice: str | None = None
    """This says how the work would be measured better."""
    guessed: str | None = None
    """This says what was taken to be the work, where the test did not say."""


class Ending(Model):
    """How the test ended, and what became of its baseline."""

    outcome: Literal["passed", "failed", "skipped"] = "passed"
    note: str | None = None
    """This says why nothing was compared, or why the comparison was inconclusive."""
    failure: str | None = None
    teardown_failed: bool = False
    unfinished: bool = False
    """Whether the run ended after the test's rounds and before its end, as during a profile."""
    saved: Literal["saved", "extended"] | None = None
    detectable_drop: float | None = None
    """The baseline that was written can detect a drop of this size."""


class Result(Model):
    """The parts stand in the order in which a test's path adds them."""

    test: str
    nodeid: str
    params: dict[str, str] = {}
    explained: bool = False
    """Whether the user asked to see all of the explanation."""
    conditions: Conditions = Conditions()
    observed: Observed = Observed()
    changed: Changed = Changed()
    against: Against | None = None
    decision: Decision = Decision()
    figures: Figures = Figures()
    diagnosis: Diagnosis = Diagnosis()
    ending: Ending = Ending()
    rank: int | None = None
    ranking: Ranking | None = None

    def ended(self, **fields: object) -> "Result":
        """Returns a copy in which these fields of the ending have other values."""
        return self.but(ending=self.ending.but(**fields))

    @property
    def compared(self) -> bool:
        """Whether its throughput or its counts were compared. A gated metric may still be new."""
        return self.decision.change is not None or self.decision.method in ("inputs", "counts")

    @property
    def blank(self) -> "Result":
        """Returns a result with only the test's names, for a comparison to fill in."""
        return Result(test=self.test, nodeid=self.nodeid, params=self.params)

    @property
    def stored_rules(self) -> Rules:
        """Returns its rules for a stored baseline, whatever this run was for."""
        rules = self.conditions.rules
        if rules is None:  # Early result files hold only a tolerance.
            tolerance = self.decision.tolerance
            rules = Rules() if tolerance is None else Rules(tolerance=tolerance)
        alone = replace(rules, side_by_side=False, replayed=False, whole_runs=False)
        return replace(alone, purpose="gate", same_inputs=False, accept=None)

    @property
    def key(self) -> Key:
        """Returns the key of its baseline. Only a test that began to measure has one."""
        machine = self.conditions.machine
        assert machine
        return Key(test=self.test, machine=machine, setting=self.conditions.setting)


# The result file has the fields of these parts beside the result's own.
_PARTS: dict[str, type[Model]] = {
    "ending": Ending,
    "decision": Decision,
    "changed": Changed,
    "figures": Figures,
    "diagnosis": Diagnosis,
    "conditions": Conditions,
    "observed": Observed,
}


def flattened(result: Result) -> dict[str, Any]:
    """Returns the fields of a result as users read them."""
    fields = result.model_dump(mode="json")
    for part in _PARTS:
        fields |= fields.pop(part)
    return fields


def in_parts(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `flattened`, and leaves the fields to be validated."""
    fields = dict(flat)
    for part, model in _PARTS.items():
        fields[part] = {name: fields.pop(name) for name in model.model_fields if name in fields}
    return fields
