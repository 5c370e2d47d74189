"""When a test that is compared side by side has enough pairs, and enough launches."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from pytest_raytrain.gate.change import Change
from pytest_raytrain.gate.comparison import Comparison, compare, failing_counts
from pytest_raytrain.gate.stopping import are_clear, is_cheap
from pytest_raytrain.model.figures import all_rounds
from pytest_raytrain.model.measurement import BENCHMARK, Measurement
from pytest_raytrain.model.rules import Rules

# Fewer pairs than this show nothing of their own spread. Whole runs cost most, so two will do.
_LEAST_PAIRS, _LEAST_PAIRS_OF_RUNS = 3, 2
# A drop is clear once its whole interval lies beyond this part of the tolerance. Without that, a
# harmless drop would stop at its first unlucky look, and fail.
_CLEAR = 0.5
# These end a comparison whose verdict never gets clear. Unless the marker sets max_rounds, a launch
# takes turns for this long a side, or this often.
_LAUNCH_S, _LAUNCH_ROUNDS = 50, 60
_MOST_LAUNCHES, _MOST_FITS, MOST_RUNS = 3, 4, 6


@dataclass(frozen=True)
class Evidence:
    """Both sides' rounds so far."""

    before: Measurement
    now: Measurement
    rules: Rules
    repeats: bool
    """Whether each turn is a whole run of the work."""

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.before, self.now, self.rules)

    @property
    def has_minimum_pairs(self) -> bool:
        """Whether there are enough pairs for any verdict."""
        least = _LEAST_PAIRS_OF_RUNS
        if not (self.repeats or self.rules.whole_runs):
            least = min(least, self.rules.min_rounds)
        return self._is_other_work or self.comparison.throughput.samples >= least

    @property
    def is_settled(self) -> bool:
        """Whether no further launch is needed."""
        if self._is_other_work:
            return True
        # A metric with one sample a run needs a second launch, or one slow start would fail it.
        changes, pairs = self.comparison.changes.values(), self.comparison.throughput.samples
        is_lone = pairs > 1 and any(change.samples == 1 for change in changes)
        is_sure = not is_lone and _are_sure(changes)
        return self.has_minimum_pairs and is_sure

    @property
    def excess_width(self) -> float:
        """How much wider than the tolerance the widest interval is that is not settled."""
        widths = (
            change.interval[1] - change.interval[0] - change.tolerance
            for change in self.comparison.changes.values()
            if change.interval and not _are_sure([change])
        )
        return max(widths, default=0.0)

    def ends_the_launch(self, *, in_a_hurry: bool) -> bool:
        """Returns whether this launch needs no further pair. In a hurry, it takes the least."""
        if self._is_other_work:
            return True
        if not self._launch_has_minimum_pairs:
            return self._launch_is_spent
        if in_a_hurry or self._launch_is_spent:
            return True
        # Further turns do nothing for a metric with one sample a run.
        pairs = self.comparison.throughput.samples
        changes = [change for change in self.comparison.changes.values() if change.samples >= pairs]
        # A further fit is as good as a further launch, and cheaper.
        if self.repeats or self.now.of_fits:
            return _are_sure(changes)
        is_last = self.launches_are_spent(len(self.now.runs))
        helped_by_pairs = [change for change in changes if is_last or not change.needs_a_launch]
        return are_clear(changes, _CLEAR) or are_clear(helped_by_pairs, _CLEAR)

    def launches_are_spent(self, count: int) -> bool:
        if self.rules.whole_runs:
            return count >= MOST_RUNS
        return count >= _MOST_LAUNCHES or self._has_all_runs

    @property
    def _is_other_work(self) -> bool:
        """Whether the verdict needs no times, as the work has changed or a count has grown."""
        if self.rules.counts_only or failing_counts(self.before, self.now, self.rules):
            return True
        return self.comparison.verdict == "changed" and self.comparison.throughput.change is None

    @property
    def _launch_has_minimum_pairs(self) -> bool:
        if self.repeats:
            return self.has_minimum_pairs
        comparison, rules = self.comparison, self.rules
        pairs = comparison.throughput.samples if self.now.of_fits else comparison.latest_pairs
        # Cheap rounds go on for as long as a save, or a new stall in every eighth would pass. A
        # plain benchmark's rounds each hold many calls already.
        watches_for_stalls = (
            is_cheap(self.now.runs[-1]) and not self.now.of_fits and self.now.kind != BENCHMARK
        )
        rounds = rules.save_rounds if watches_for_stalls else rules.min_rounds
        return pairs >= min(_LEAST_PAIRS, rules.min_rounds) and len(all_rounds(self.now)) >= rounds

    @property
    def _launch_is_spent(self) -> bool:
        if self.repeats or self._has_all_runs:
            return self._has_all_runs
        rounds = all_rounds(self.now) if self.now.of_fits else self.now.runs[-1].rounds
        has_time = self.now.of_fits or sum(round_.seconds for round_ in rounds) < _LAUNCH_S
        most = _LAUNCH_ROUNDS if has_time and self.rules.may_overrun else 0
        return len(rounds) >= max(most, self.rules.max_rounds)

    @property
    def _has_all_runs(self) -> bool:
        now, rules = self.now, self.rules
        if self.repeats:
            is_capped = now.of_fits and not rules.may_overrun
            return len(now.runs) >= (rules.max_rounds if is_capped else MOST_RUNS)
        has_rounds = len(all_rounds(now)) >= rules.min_rounds
        return now.of_fits and len(now.runs) >= _MOST_FITS and has_rounds


def _are_sure(changes: Collection[Change]) -> bool:
    """Returns whether the figures are clear, without a drop that may be luck."""
    sure = [change for change in changes if not change.may_be_luck]
    has_failed = any(change.verdict == "regressed" and change.is_clear(_CLEAR) for change in sure)
    return has_failed or (len(sure) == len(changes) and are_clear(sure, _CLEAR))
