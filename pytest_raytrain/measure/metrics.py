"""Defines the built-in metrics, and makes a round as it is stored."""

from collections.abc import Mapping, Sequence

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.measure.instruments import Readings
from pytest_raytrain.measure.instruments.gpu_use import PEAK_ALLOCATED
from pytest_raytrain.measure.round_stages import stages_of
from pytest_raytrain.model.accelerators import UTILISATION
from pytest_raytrain.model.figures import OF_THE_MACHINE
from pytest_raytrain.model.measurement import (
    DEATHS,
    FIRST_BATCH,
    GOODPUT,
    MEMORY_GROWTH,
    PARTS,
    PEAK_GPU_MEMORY,
    PEAK_MEMORY,
    PEAK_REFERENCED,
    PEAK_STORE,
    RECOVERY,
    STARTUP,
    WARM_UP,
    Metric,
    Round,
    Run,
)
from pytest_raytrain.model.memory import growth_bytes_per_s
from pytest_raytrain.model.stage_seconds import StageTotals

SECONDS = Metric(unit="s", better="lower")
RATE = Metric(unit="rows/s", better="higher")
_BYTES = Metric(unit="B", better="lower")
BUILT_IN = {
    FIRST_BATCH: Metric(unit="s", better="lower", adjusted=True),
    "p99_batch_wait_s": Metric(unit="s", better="lower", adjusted=True),
    PEAK_STORE: _BYTES,
    PEAK_REFERENCED: _BYTES,
    MEMORY_GROWTH: Metric(unit="B/s", better="lower"),
    "spilled_bytes": _BYTES,
    PEAK_MEMORY: _BYTES,
    PEAK_GPU_MEMORY: _BYTES,
    "gpu_utilisation": Metric(unit="", better="higher"),
    WARM_UP: SECONDS,
    PEAK_ALLOCATED: _BYTES,
    "store_cpu_share": Metric(unit="", better="lower"),
    UTILISATION: Metric(unit="", better="higher"),
    "make_s": SECONDS,
    STARTUP: SECONDS,
    "fit_s": SECONDS,
    # This has a unit of time, so that the gate allows for the machine's speed.
    GOODPUT: Metric(unit="s/s", better="higher"),
    RECOVERY: Metric(unit="s", better="lower", adjusted=True),
    **dict.fromkeys(PARTS.values(), SECONDS),
    "recovery_first_batch_s": SECONDS,
    "blocked_in_report_s": SECONDS,
    "final_upload_s": SECONDS,
    **dict.fromkeys(DEATHS, Metric(unit="", better="lower")),
    "steps_lost": Metric(unit="steps", better="lower"),
}


def stored(value: float) -> float:
    """Further digits are noise, and would only lengthen a baseline's lines."""
    return float(f"{value:.6g}")


def stored_samples(values: Mapping[str, float]) -> dict[str, list[float]]:
    return {name: [stored(value)] for name, value in values.items()}


def built_in(run: Run) -> dict[str, Metric]:
    """Returns the built-in metrics that the run has samples of."""
    names = [*(name for round_ in run.rounds for name in round_.samples), *run.samples]
    return {name: BUILT_IN[name] for name in names if name in BUILT_IN}


def with_derived(run: Run, metrics: Mapping[str, Metric]) -> tuple[Run, dict[str, Metric]]:
    """Adds the built-in metrics that are read off the warm-up and the machine's readings."""
    metrics = dict(metrics)
    if run.warm_up:
        metrics[WARM_UP] = SECONDS
        run = run.but(samples=run.samples | {WARM_UP: [run.warm_up.seconds]})
    for name, field in OF_THE_MACHINE.items():
        values = [getattr(round_.machine, field, None) for round_ in run.rounds]
        if all(value is None for value in values):
            continue
        metrics[name] = BUILT_IN[name]
        rounds = [
            round_
            if value is None
            else round_.but(samples=round_.samples | stored_samples({name: value}))
            for round_, value in zip(run.rounds, values, strict=True)
        ]
        run = run.but(rounds=rounds)
    if (growth := growth_bytes_per_s(run)) is not None:
        metrics[MEMORY_GROWTH] = BUILT_IN[MEMORY_GROWTH]
        run = run.but(samples=run.samples | stored_samples({MEMORY_GROWTH: growth}))
    return run, metrics


def new_round(
    name: str,
    *,
    rows: int,
    seconds: float,
    batches: int | None,
    samples: dict[str, list[float]],
    readings: Readings,
    ranks: Sequence[StageTotals],
) -> Round:
    """`ranks` has the totals of each rank that consumed batches."""
    if rows == 0:
        raise RaytrainError(
            f"{name} delivered no rows. Every round must do all the work again: "
            "an iterator that was made only once is empty the second time."
        )
    seconds = max(float(f"{seconds:.7g}"), 1e-9)
    return Round(
        rows=rows,
        seconds=seconds,
        batches=batches,
        samples=samples,
        machine=readings.machine,
        pair=readings.pair,
        sliced=readings.sliced,
        stages=stages_of(ranks) if any(totals.seconds for totals in ranks) else None,
    )
