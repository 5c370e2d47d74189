"""What `train_faults.run` returns, and the run that is stored of it."""

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.faults.cost import FaultCost, Totals
from pytest_raytrain.faults.ledger import EpochAudit, Ledger
from pytest_raytrain.measure.fits.rounds import as_one_round
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.measure.metrics import RATE, built_in, new_round, stored, stored_samples
from pytest_raytrain.measure.ranks.rank_log import RankLog
from pytest_raytrain.model.measurement import GOODPUT, PARTS, RECOVERY, Metric, Run
from pytest_raytrain.model.stage_seconds import CONSUMER, STEP, WAITED, Stage, StageTotals


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """A fit that came through its faults."""

    result: Any = field(repr=False)
    """This is Ray Train's own `Result`."""
    restarts: int
    faults: list[FaultCost] = field(repr=False)
    rows: int
    seconds: float
    goodput: float
    blocked_in_report_s: float | None = field(default=None, repr=False)
    final_upload_s: float = field(default=0.0, repr=False)
    rows_per_s_by_workers: dict[int, float] = field(default_factory=dict, repr=False)
    _ledger: Ledger | None = field(repr=False)

    @property
    def epochs(self) -> list[EpochAudit]:
        if self._ledger is None:
            raise RaytrainError(
                "There is no ledger, as the train batches came without ids. "
                'Pass metered(batches, row_ids="column"), or give your Task a row_id.'
            )
        return self._ledger.epochs

    @property
    def lost(self) -> dict[int, list[Hashable]]:
        """Returns the rows that the final model never saw, by each epoch that lost any."""
        self._check_numbers()
        lost = {number: epoch.lost for number, epoch in enumerate(self.epochs) if epoch.lost}
        if not lost and self._ledger and not self._ledger.knows_every_row:
            raise RaytrainError(
                "No epoch was whole and without a fault, so the ledger cannot know what one should "
                "hold. Pass its ids to train_faults.run as rows=, or train for one more epoch."
            )
        return lost

    @property
    def repeated(self) -> dict[int, list[Hashable]]:
        """Returns the rows that the final model saw more than once, by each epoch that has any."""
        self._check_numbers()
        return {
            number: epoch.repeated for number, epoch in enumerate(self.epochs) if epoch.repeated
        }

    def _check_numbers(self) -> None:
        if self._ledger and not self._ledger.knows_which_epoch:
            how = "skipped" if self.epochs[-1].lost else "redid"
            raise RaytrainError(
                f"A restart {how} a whole epoch. Several restarts could have, so the ledger cannot "
                "tell which epoch it was. Run one fault at a time."
            )


def has_wrong_rows(recovery: Recovery) -> bool:
    return bool(recovery._ledger) and any(epoch.lost or epoch.repeated for epoch in recovery.epochs)


def figures(recovery: Recovery) -> dict[str, Any]:
    """Returns the figures for the result file, which holds counts and no ids."""
    epochs = None
    if recovery._ledger:
        epochs = [
            {
                "rows": epoch.rows,
                "lost": len(epoch.lost),
                "repeated": len(epoch.repeated),
                "left_out": len(epoch.left_out),
            }
            for epoch in recovery.epochs
        ]
    return {
        "restarts": recovery.restarts,
        "seconds": recovery.seconds,
        "goodput": recovery.goodput,
        "faults": [dataclasses.asdict(cost) for cost in recovery.faults],
        "epochs": epochs,
    }


def run_of(
    totals: Totals, costs: list[FaultCost], readings: Readings, logs: Sequence[RankLog], ranks: int
) -> tuple[Run, dict[str, Metric]]:
    """The whole fit is one round. `logs` are those of its last attempt."""
    step_s = totals.goodput * totals.seconds
    restarts_s = sum(cost.recovery_s for cost in costs if cost.restarted)
    seconds = {STEP: step_s, WAITED: totals.waited_s, Stage(CONSUMER, "recovery"): restarts_s}
    seconds[Stage(CONSUMER, "checkpoints and the rest")] = totals.seconds - sum(seconds.values())
    # Beside a restart, a fault that training rode out would only blur the mean. Goodput has it.
    costs = [cost for cost in costs if cost.restarted] or costs
    samples = {GOODPUT: [totals.goodput]}
    if costs:
        samples[RECOVERY] = [cost.recovery_s for cost in costs]
    if costs and costs[0].restarted:
        samples["steps_lost"] = [cost.steps_lost for cost in costs]
        samples["recovery_first_batch_s"] = [cost.first_batch_s for cost in costs]
        for part, name in PARTS.items():
            samples[name] = [getattr(cost, f"{part}_s") for cost in costs]
    if totals.blocked_in_report_s is not None:
        samples["blocked_in_report_s"] = [totals.blocked_in_report_s]
        samples["final_upload_s"] = [totals.final_upload_s]
    metered, metrics = as_one_round(logs)
    if len(totals.rows_per_s_by_workers) > 1:
        for workers, rate in totals.rows_per_s_by_workers.items():
            name = f"rows_per_s_at_{workers}"
            samples[name], metrics[name] = [rate], RATE
    round_ = new_round(
        "The fit",
        rows=totals.rows,
        seconds=totals.seconds,
        batches=totals.batches,
        samples=metered
        | stored_samples(readings.samples)
        | {name: list(map(stored, values)) for name, values in samples.items()},
        readings=readings,
        ranks=[StageTotals(seconds=seconds)] * ranks,
    )
    run = Run(rounds=[round_])
    return run, metrics | built_in(run)
