"""One test's outcome, as it travels on pytest's report and stands in the result file."""

from dataclasses import replace
from typing import Literal

from pydantic import JsonValue

from pytest_raytrain.model.executions import Execution, ScriptRun
from pytest_raytrain.model.explanation import Explanation
from pytest_raytrain.model.measurement import Better, Key, Machine, Measurement, Model, Verdict
from pytest_raytrain.model.profile import HotSpot, Profile
from pytest_raytrain.model.rules import Rules

FORMAT = 1

Kind = Literal["start-up", "reading", "preprocessing", "consumer"]


class MetricResult(Model):
    value: float
    unit: str
    better: Better
    verdict: Verdict | None = None
    """None where the metric is not gated."""
    baseline: float | None = None
    change: float | None = None
    interval: list[float] | None = None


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
    uncompared_dependencies: list[str]
    """The files that list other dependencies there, though both sides ran with today's."""
    uncompared_inputs: dict[str, str] = {}
    """The changed files and packages that it could not have, each with the reason."""
    slower_packages: list[str] = []
    """The upgrade that was found to have cost most of the drop."""
    missing_tests: list[str] = []
    """The measured tests that only the other side has."""


class Pooling(Model):
    """What the overall change needs to know of a test that was compared side by side."""

    lasting_change: float
    """Its change without a lone hiccup."""
    launch_margin: float
    """The part of its interval's half-width that the tests of a launch share, in log units."""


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
    """How many it was measured in."""
    note: str | None = None
    """Why it has no rank."""
    workers: int | None = None
    scaling_efficiency: float | None = None
    """Its rate for each worker, over that of the like case with the fewest workers."""


class Result(Model):
    test: str
    nodeid: str
    params: dict[str, str] = {}
    outcome: Literal["passed", "failed", "skipped"] = "passed"
    verdict: Verdict | None = None
    """None where the test did not get as far as the gate."""
    method: Literal["stored", "inputs", "slices", "rounds", "runs"] | None = None
    """How it was compared: with stored rounds, by its inputs alone, or in turns of that length."""
    changed_inputs: list[str] | None = None
    """The files and pinned packages that differ from the baseline's. None if that is unknown."""
    other_packages: list[str] = []
    """The installed packages that differ from the baseline's, though no pin has changed."""
    note: str | None = None
    """Why nothing was compared, or why the comparison was inconclusive."""
    advice: str | None = None
    """How the work would be measured better."""
    guessed: str | None = None
    failure: str | None = None
    teardown_failed: bool = False
    unfinished: bool = False
    """Whether the run ended after the test's rounds and before its end, as during a profile."""
    accepted: str | None = None
    """The reason why it passes in spite of its verdict."""
    saved: Literal["saved", "extended"] | None = None
    detectable_drop: float | None = None
    """Of the baseline that was written."""
    unit: str = "rows"
    rows: int | None = None
    seconds: float | None = None
    rows_per_s: float | None = None
    adjusted_rows_per_s: float | None = None
    batches: int | None = None
    batches_per_s: float | None = None
    rounds: int = 0
    disturbed_rounds: int = 0
    coarse_clocks: bool = False
    """Whether the kernel's CPU clocks tick too seldom to read the machine's speed."""
    tolerance: float | None = None
    change: float | None = None
    interval: list[float] | None = None
    pooling: Pooling | None = None
    cause: str | None = None
    hot_spots: list[HotSpot] = []
    bound: Kind | None = None
    """The kind of the explanation's bottleneck."""
    explanation: Explanation | None = None
    explained: bool = False
    """Whether the user asked to see all of the explanation."""
    rank: int | None = None
    ranking: Ranking | None = None
    stages: dict[str, StageResult] = {}
    metrics: dict[str, MetricResult] = {}
    fits: list[dict[str, JsonValue]] = []
    executions: list[Execution] = []
    """The datasets of its last round, or of its whole stream, fit or script."""
    script: ScriptRun | None = None
    """Only under `raytrain run` without a comparison."""
    recoveries: list[dict[str, JsonValue]] = []
    baseline: BaselineResult | None = None
    against: Against | None = None
    machine: Machine | None = None
    setting: dict[str, str] = {}
    device: str | None = None
    accelerator: str | None = None
    rules: Rules | None = None
    measurement: Measurement | None = None
    profile: Profile | None = None

    @property
    def compared(self) -> bool:
        """Whether its throughput was. A gated metric may still be new."""
        return self.change is not None or self.method == "inputs"

    @property
    def blank(self) -> "Result":
        """With only the test's names, for a comparison to fill in."""
        return Result(test=self.test, nodeid=self.nodeid, params=self.params)

    @property
    def stored_rules(self) -> Rules:
        """Its rules for a stored baseline, whatever this run was for."""
        # Early result files hold only a tolerance.
        tolerance = Rules.tolerance if self.tolerance is None else self.tolerance
        rules = self.rules or Rules(tolerance=tolerance)
        alone = replace(rules, side_by_side=False, replayed=False, whole_runs=False)
        return replace(alone, purpose="gate", same_inputs=False, accept=None)

    @property
    def key(self) -> Key:
        """Of its baseline. Only a test that began to measure has one."""
        assert self.machine
        return Key(test=self.test, machine=self.machine, setting=self.setting)
