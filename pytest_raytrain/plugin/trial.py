"""One measured test: its baseline, when it has enough rounds, and its result."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import pytest

from pytest_raytrain.gate import noise, recovery, stopping
from pytest_raytrain.gate.baselines import Baselines
from pytest_raytrain.gate.compare import Comparison, compare, rate
from pytest_raytrain.gate.model import Key, Measurement, Run
from pytest_raytrain.measure import provenance
from pytest_raytrain.measure.batches import Pass
from pytest_raytrain.measure.fit_details import Fitted
from pytest_raytrain.measure.probe import LocalProbe, Probe
from pytest_raytrain.measure.throughput import Site, Throughput, finished, fit_figures
from pytest_raytrain.measure.usage import Usage
from pytest_raytrain.plugin import benchmark_adapter
from pytest_raytrain.plugin.fixtures import LEASE, STORAGE
from pytest_raytrain.plugin.keys import baseline_key
from pytest_raytrain.plugin.marker import key_of, params_of, rules_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.progress import show_progress
from pytest_raytrain.plugin.signals import abandon_run
from pytest_raytrain.report import judgement
from pytest_raytrain.report.messages import number
from pytest_raytrain.report.result import Result

TRIAL = pytest.StashKey["Trial"]()


class _ThisProcess:
    """The site of a test without a cluster."""

    def probe(self) -> Probe:
        return LocalProbe()

    def consume(self, work: Callable[[], Pass]) -> Pass:
        return work()

    def object_store_bytes(self) -> None:
        return None

    def waiting_for(self) -> str:
        return ""


class Trial:
    def __init__(self, item: pytest.Function) -> None:
        self._item = item
        self._settings = item.config.stash[SETTINGS]
        self._rules = rules_of(item)
        self._baselines = Baselines(self._settings.baselines)
        self._key: Key | None = None
        self._before: Measurement | None = None
        self._plain: Measurement | None = None
        self._fit_under_faults: Callable[[Any, Probe], Fitted] | None = None
        self._has_faults = False
        self.timeout_s = self._settings.timeout_s
        self.warm_up = not self._settings.disabled
        self.usage = Usage()
        self.throughput = Throughput(self)
        self.result = Result(test=key_of(item), nodeid=item.nodeid, params=params_of(item))

    @property
    def benchmark(self) -> Any:
        return self._item.funcargs.get("benchmark")

    def give_up(self, reason: str) -> None:
        abandon_run(self._item, reason)

    def begin(self) -> Site:
        """Before the first round, so that a damaged baseline costs no measuring."""
        benchmark_adapter.mark_used(self.benchmark)
        site = self._load_baseline()
        if self._fit_under_faults:
            rules = rules_of(self._item, under_faults=True)
            self._rules = recovery.rules_for(rules, self._before, faults=self._has_faults)
        return site

    def enough(self, measurement: Measurement) -> bool:
        rounds = measurement.runs[-1].rounds
        self._show(f"round {len(rounds)}", Run(rounds=rounds[-1:]), measurement.unit)
        return self._stops(stopping.enough, measurement)

    def fit(self, trainer: Any, make_s: float, site: Site, probe: Probe) -> Fitted:
        from pytest_raytrain.train.guard import guarded_fits
        from pytest_raytrain.train.measuring import measure_fit

        self._rules = dataclasses.replace(self._rules, fits=True)
        if self._fit_under_faults:
            return self._fit_under_faults(trainer, probe)
        # Our own clusters come guarded.
        leased = LEASE in self._item.stash
        with nullcontext() if leased else guarded_fits(None, self.timeout_s, self.give_up):
            return measure_fit(trainer, make_s, probe, self.usage, site.object_store_bytes)

    def fit_under_faults(
        self,
        make: Callable[[], Any],
        fit: Callable[[Any, Probe], Fitted],
        *,
        has_faults: bool,
        **arguments: Any,
    ) -> None:
        self._fit_under_faults, self._has_faults = fit, has_faults
        self.throughput.fit(make, **arguments)

    def enough_fits(self, measurement: Measurement) -> bool:
        self._show(f"fit {len(measurement.runs)}", measurement.runs[-1], measurement.unit)
        return self._stops(stopping.enough_fits, measurement)

    def _show(self, name: str, run: Run, unit: str) -> None:
        remark = "" if noise.was_quiet(run) else ", disturbed"
        show_progress(self._item.config, f"{name}: {number(rate(run.rounds))} {unit}/s{remark}")

    def _stops(self, rule: Callable[..., bool], now: Measurement) -> bool:
        saving = self._settings.save or self._settings.extend
        return self._settings.disabled or rule(self._before, now, self._rules, saving=saving)

    @contextmanager
    def plain_benchmark(self) -> Iterator[None]:
        """Around a marked test that leaves the measuring to pytest-benchmark."""
        if self._settings.disabled:
            yield
            return
        benchmark_adapter.enable(self._item.config, self.benchmark)
        with closing(self._load_baseline().probe()) as probe:
            probe.start()
            yield
            reading = probe.stop()
        if rounds := benchmark_adapter.own_rounds(self.benchmark, self._rules.max_rounds, reading):
            self._plain = Measurement(unit="calls", runs=[Run(rounds=rounds)])

    def conclude(self, *, passed: bool) -> None:
        """Judge and save once the test's body has run. Sets `result.failure` if the gate fails."""
        show_progress(self._item.config, "")
        now = self._plain or finished(self.throughput)
        if self._settings.disabled:
            self._update(note="not measured, because of --benchmark-disable")
        elif now is not None:
            self.result = judgement.with_figures(self.result, self._stamped(now))
            self._update(**fit_figures(self.throughput))
            try:
                if passed and not self._settings.is_side:
                    self._judge()
            finally:
                benchmark_adapter.enable(self._item.config, self.benchmark)
                benchmark_adapter.publish(self.benchmark, self.result)
        elif passed:
            self._update(
                note="measured nothing",
                failure="This test is gated on throughput, but measured nothing. Call "
                "throughput(), its ingest() or fit(), train_faults.run(), or, with the marker, "
                "benchmark().",
            )

    def _judge(self) -> None:
        now, settings = self.result.measurement, self._settings
        assert now
        assert self._key
        comparison = compare(self._before, now, self._rules)
        self.result = judgement.with_verdict(self.result, self._before, comparison, self._rules)
        if self._before is None and (nearest := self._baselines.nearest(self._key)):
            self._update(note=f"no baseline; {nearest}")
        reasons = list(judgement.broken_limits(self.result, self._rules))
        quiet = noise.was_quiet(now.runs[-1])
        if (settings.save or settings.extend) and self._before and not quiet:
            reasons.append(
                "Other programs disturbed nearly every round, and such a run would blunt the gate, "
                f"so {self._baselines.path(self._key)} is left as it was. Run again when the "
                "machine is quiet, or delete that file to save this run regardless."
            )
        elif settings.extend:
            reasons += self._against_extending(comparison)
        elif not settings.save:
            reasons += judgement.failed_verdicts(
                self.result, comparison, self._rules, settings.fail_on, "--raytrain-fail-on"
            )
        if reasons:
            self._update(failure="\n".join(reasons))
        elif settings.save or settings.extend:
            self._baselines.save(self._key, now, extend=settings.extend)
            self._update(
                saved="extended" if settings.extend and self._before else "saved",
                note=None if quiet else "other programs disturbed it; save again when quiet",
            )

    def _against_extending(self, comparison: Comparison) -> list[str]:
        """A run joins a baseline only as more of the same. Any other would blur the gate."""
        refused = {"changed", "improved"}
        for name, change in [(None, comparison.throughput), *comparison.metrics.items()]:
            tolerance = self._rules.tolerance_of(name)
            if change.verdict == "inconclusive" and (change.change or 0) < -tolerance:
                refused.add("inconclusive")
        reasons = judgement.failed_verdicts(
            self.result, comparison, self._rules, refused, "--raytrain-extend"
        )
        return reasons and ["This run was not added to the baseline.", *reasons]

    def _load_baseline(self) -> Site:
        lease = self._item.stash.get(LEASE, None)
        if lease:
            self._update(device=lease.cluster.device, accelerator=lease.cluster.accelerator)
            self.usage.spilled_bytes = lease.spilled_bytes
        self._key = baseline_key(self._item)
        storage = self._item.config.stash.get(STORAGE, None)
        if storage and storage.service and "store" in self._key.setting:
            self.usage.store_cpu_s = storage.service.cpu_seconds
        self._update(machine=self._key.machine, setting=self._key.setting)
        if not self._settings.disabled:
            self._before = self._baselines.load(self._key)
            show_progress(self._item.config, "warming up")
        return lease or _ThisProcess()

    def _stamped(self, now: Measurement) -> Measurement:
        stamp = {
            "versions": provenance.versions(),
            "commit": provenance.commit(self._settings.root),
        }
        return now.model_copy(update={"runs": [run.model_copy(update=stamp) for run in now.runs]})

    def _update(self, **fields: object) -> None:
        self.result = self.result.model_copy(update=fields)
