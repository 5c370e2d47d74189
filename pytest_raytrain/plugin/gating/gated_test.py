"""A measured test's path from its baseline to its result. `GatedTest.gate` has the steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pytest

from pytest_raytrain.compare.changes import changes_since
from pytest_raytrain.compare.replays import Replay, can_replay
from pytest_raytrain.gate import second_opinion, stopping
from pytest_raytrain.gate.comparison import compare, failing_counts
from pytest_raytrain.gate.counts import needs_a_second_pass
from pytest_raytrain.inputs.current import CurrentInputs, InputsUnknown
from pytest_raytrain.judging.explaining import explain_result, explain_unjudged
from pytest_raytrain.judging.judged import Judged, judge_result, wants_profile
from pytest_raytrain.judging.saving import save_result
from pytest_raytrain.measure.measured_test import MeasuredTest, Plan
from pytest_raytrain.model.figures import with_inputs
from pytest_raytrain.model.findings import InputChanges
from pytest_raytrain.model.measurement import BENCHMARK, Measurement
from pytest_raytrain.model.result import Result
from pytest_raytrain.model.rules import Rules
from pytest_raytrain.plugin.gating.conditions import baselines_of, conditions_of, plan_for
from pytest_raytrain.plugin.gating.keys import baseline_key
from pytest_raytrain.plugin.input_hooks import current_inputs, unrecorded
from pytest_raytrain.plugin.marker import blank_result, file_key
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.other_plugins.time_limit import without_time_limit
from pytest_raytrain.plugin.output.progress import progress_of
from pytest_raytrain.plugin.output.unfinished import keep_unfinished
from pytest_raytrain.plugin.stash import AGAINST, PARTNER
from pytest_raytrain.plugin.suites import name_without_cuda
from pytest_raytrain.report import inputs as words
from pytest_raytrain.report.verdict import no_baseline, progress_text
from pytest_raytrain.results.baselines import StoredBaseline


@dataclass(frozen=True, kw_only=True)
class Pending:
    """A test's outcome waits for a comparison: with the ref, unless it has a replay."""

    changes: InputChanges | None = None
    replay: Replay | None = None


class GatedTest:
    def __init__(self, item: pytest.Function) -> None:
        self.result = blank_result(item)
        self.pending: Pending | None = None
        self.measuring = MeasuredTest(self._plan)
        self._item, self._config = item, item.config
        self._settings = item.config.stash[SETTINGS]
        self._ref = item.config.stash.get(AGAINST, None)
        self._partner = item.config.stash.get(PARTNER, None)
        # The baselines of the rounds and of the counts are mostly one file.
        self._baselines = baselines_of(item.config).reading_once()
        self._remarks: list[str] = []
        self._has_kept_a_verdict = False

    def gate(self) -> None:
        """Runs once the test's body has passed, and leaves the result or what it waits for.

        `_plan` has loaded the baseline before the first round. The hooks then fail the test, call
        `save` after its teardown, and put the result on its report.
        """
        self.result = self.result.but(observed=self.measuring.observed())
        inputs = self._record_inputs()
        changes = self._find_changes(inputs) if inputs else None
        if self._ref and not (changes and changes.is_unchanged):
            self.pending = Pending(changes=changes)
            return
        judged = self._judge(self.result, changes)
        if replay := self._replay_if_wanted(judged, changes):
            self.pending = Pending(changes=changes, replay=replay)
            return
        self.result = explain_result(judged)

    def end_without_a_verdict(self) -> None:
        """Keeps what a test has measured if it failed or ran as one side of a comparison."""
        result = self.result.but(observed=self.measuring.observed())
        self.result = result if self._partner else explain_unjudged(result)

    def keep_rounds_so_far(self) -> None:
        """pytest makes no report of a test that was interrupted."""
        if self.measuring.has_measured and not (self._partner or self._has_kept_a_verdict):
            so_far = self.result.but(observed=self.measuring.observed())
            keep_unfinished(self._config, so_far.nodeid, partial(explain_unjudged, so_far))

    def save(self) -> None:
        if self.result.decision.verdict:
            baselines = baselines_of(self._config)
            self.result = save_result(self.result, baselines, self._stored_rounds, self._remarks)

    def earlier_kind(self) -> str | None:
        """Returns what the other side or the baseline was measured as, for a script to keep to."""
        if self._partner:
            return self._partner.expected_kind
        if self._baseline is None or self._settings.save:
            return None
        return self._baseline.measurement.kind

    @cached_property
    def _baseline(self) -> StoredBaseline | None:
        """Its key holds the cluster, so this is first read when the test begins to measure."""
        settings = self._settings
        if self._ref or self._partner or settings.script or settings.disabled:
            return None
        with unrecorded(self._config):
            baselines, key = self._baselines, baseline_key(self._item)
            if settings.counts and (self._counted or settings.save):
                return self._counted
            if settings.save or settings.extend:
                return baselines.own(key)
            return baselines.serving(key, name_without_cuda(self._item))

    @cached_property
    def _counted(self) -> StoredBaseline | None:
        """The baseline of the counts may be of any machine class."""
        settings = self._settings
        # A save is to replace a damaged file of its own, and to stumble over no other.
        if self._ref or self._partner or settings.script or settings.disabled or settings.save:
            return None
        with unrecorded(self._config):
            return self._baselines.with_counts(baseline_key(self._item))

    @property
    def _stored_counts(self) -> Measurement | None:
        baseline = self._baseline if self._settings.counts else self._counted
        return baseline.measurement if baseline else None

    @property
    def _stored_rounds(self) -> Measurement | None:
        """Only the rounds of this machine class and cluster can be compared with today's."""
        return self._baseline.measurement if self._baseline and self._baseline.is_own else None

    @property
    def _rules(self) -> Rules:
        assert self.result.conditions.rules
        return self.result.conditions.rules

    def _rules_given(self, changes: InputChanges | None) -> Rules:
        return replace(self._rules, same_inputs=bool(changes and changes.is_unchanged))

    def _plan(self, kind: str, repeats: bool) -> Plan:
        conditions = conditions_of(self._item, kind)
        self.result = self.result.but(conditions=conditions)
        plan = plan_for(self._item, conditions, kind)
        if self._partner:
            return self._partner.in_turns(plan, conditions, kind, repeats=repeats)
        # A damaged baseline is found here, and so costs no measuring.
        before, changes = self._stored_rounds, self._changes_so_far()
        rules = self._rules_given(changes)
        has_enough = stopping.enough_repeats if repeats else stopping.enough
        may_replay = self._may_replay(changes)

        def enough(now: Measurement) -> bool:
            self._show(progress_text(now))
            return (
                bool(failing_counts(self._stored_counts, now, rules))
                or has_enough(before, now, rules)
                or (may_replay and stopping.is_left_to_a_replay(before, now, rules))
            )

        self._show("warming up")
        harness = replace(
            plan.harness,
            show_wait=lambda wait: self._show(f"warming up: {wait}"),
            counts_again=partial(needs_a_second_pass, self._stored_counts, rules),
        )
        return replace(
            plan,
            harness=harness,
            enough=enough,
            wants_profile=partial(self._wants_profile, changes),
            while_profiling=partial(self._profiling, changes),
        )

    def _changes_so_far(self) -> InputChanges | None:
        """Returns what is known before the rounds, so that none are taken only to be discarded."""
        if not (self._baseline and self._baseline.run.inputs):
            return None
        try:
            return self._find_changes(current_inputs(self._item))
        except InputsUnknown:
            return None

    def _wants_profile(self, changes: InputChanges | None) -> bool:
        when = self._settings.profile
        if when == "never" or self._settings.disabled:
            return False
        now = self.measuring.observed().measurement
        # pytest-benchmark would add further calls to its statistics.
        if now is None or now.kind == BENCHMARK:
            return False
        if when == "auto" and failing_counts(self._stored_counts, now, self._rules_given(changes)):
            return False  # The count has named the place.
        if when == "auto" and self._may_replay(changes):
            return False  # A replay takes its own profiles, of both sides.
        return wants_profile(now, compare(self._stored_rounds, now, self._rules), self._rules, when)

    def _may_replay(self, changes: InputChanges | None) -> bool:
        """Returns whether the inputs are known to differ from those of a baseline that can run."""
        if changes is None or changes.is_unchanged:
            return False
        assert self._baseline
        settings = self._settings
        with unrecorded(self._config):
            return can_replay(
                self._baseline.run,
                settings.root,
                settings.replay,
                is_attached=bool(settings.address),
            )

    @contextmanager
    def _profiling(self, changes: InputChanges | None) -> Iterator[None]:
        """A profile may take minutes, during which the run may be killed."""
        so_far = self.result.but(observed=self.measuring.observed())
        keep_unfinished(
            self._config, so_far.nodeid, lambda: explain_result(self._judge(so_far, changes))
        )
        self._has_kept_a_verdict = True
        self._show("profiling")
        with without_time_limit(self._item):
            yield

    def _record_inputs(self) -> CurrentInputs | None:
        """Adds today's inputs to the measurement, and returns them if they are known."""
        try:
            inputs = current_inputs(self._item)
        except InputsUnknown as reason:
            if self._rules.saving or (self._baseline and self._baseline.run.inputs):
                self._remarks.append(words.unknown(str(reason)))
            return None
        observed = self.result.observed
        assert observed.measurement
        measurement = with_inputs(observed.measurement, inputs.recorded)
        self.result = self.result.but(observed=observed.but(measurement=measurement))
        if self._rules.saving and (untracked := inputs.names(inputs.reach.untracked_data)):
            self._remarks.append(words.untracked(untracked))
        return inputs

    def _find_changes(self, inputs: CurrentInputs) -> InputChanges | None:
        """Returns how they differ from the ref's or the baseline's, or None if that is unknown."""
        baseline = self._baseline
        with unrecorded(self._config):
            if self._ref:
                return self._ref.changes(inputs)
            if baseline is None or self._rules.saving:
                return None
            return changes_since(baseline.path, baseline.run, inputs, is_own=baseline.is_own)

    def _judge(self, result: Result, changes: InputChanges | None) -> Judged:
        rules = self._rules_given(changes)
        against = self._ref.unstarted if self._ref else None
        result = result.but(changed=words.changed(changes), against=against)
        baseline, elsewhere = self._baseline, None
        if baseline and not baseline.is_own and baseline.key.setting == result.key.setting:
            elsewhere = baseline.measurement
        judged = judge_result(result, self._stored_rounds, rules, elsewhere, self._stored_counts)
        # A save has its remarks on the note that it writes.
        remarks = [] if rules.saving else list(self._remarks)
        if changes and changes.stand_in:
            remarks.append(words.stand_in(changes.stand_in))
        return replace(judged, why_absent=self._why_no_rounds(rules), remarks=remarks)

    def _why_no_rounds(self, rules: Rules) -> str:
        if self._stored_rounds or (self._settings.script and not self._ref):
            return ""
        if self._ref:
            return words.same_as_ref(self._ref.name)
        if self._baseline and rules.same_inputs and not rules.counts_only:
            return words.same_as_baseline(self._baseline.key, self.result.key)
        nearest = self._baseline.key if self._baseline else None
        return no_baseline(baselines_of(self._config).why_absent(self.result.key, nearest))

    def _replay_if_wanted(self, judged: Judged, changes: InputChanges | None) -> Replay | None:
        mode = self._settings.replay
        if self._baseline is None or judged.rules.saving or mode == "never":
            return None
        baseline: StoredBaseline | None = self._baseline
        if judged.judgement.by_counts:
            baseline = self._counted
            is_wanted = second_opinion.may_be_the_library(
                judged.judgement, judged.counted, judged.now, changes
            )
        else:
            is_wanted = second_opinion.is_wanted(
                judged.judgement, judged.rules, mode, had_rounds=judged.before is not None
            )
        if not (is_wanted and baseline):
            return None
        file = file_key(self._item.path, self._config)
        return Replay(stored=judged, file=file, baseline=baseline, changes=changes)

    def _show(self, note: str) -> None:
        progress_of(self._config).show(f"{note}, in {self._item.name}")
