"""How a fit under faults is gated."""

from dataclasses import replace
from statistics import fmean

from pytest_raytrain.model.figures import counted_rounds, metric_value
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.rules import Gate, Rules

RECOVERY = "recovery_s"
GOODPUT = "goodput"
PARTS = {part: f"recovery_{part}_s" for part in ("detect", "restart", "download", "load", "replay")}
# A recovery is one sample, and mostly the start of new processes.
TOLERANCE = 0.25
# A fit under faults is one round.
MIN_FITS, MAX_FITS = 1, 3
# Ray looks for dead workers, free resources and finished tasks every second or two.
POLLING_S = 2.0
# Which rows an equal split leaves over can differ after a restart.
ROW_SLACK = 0.01


def tolerances(
    before: Measurement | None, now: Measurement, rules: Rules
) -> dict[str | None, float]:
    """Goodput and recovery time are always gated, and each fault is allowed Ray's polling."""
    always = [GOODPUT, RECOVERY] if RECOVERY in now.metrics else [GOODPUT]
    found = replace(rules, metrics={**dict.fromkeys(always, Gate()), **rules.metrics}).tolerances
    if before is None or not (recovery_s := metric_value(before, RECOVERY)):
        return found
    rounds = counted_rounds(before)
    seconds = fmean(one.seconds for one in rounds)
    polling_s = POLLING_S * fmean(len(one.samples.get(RECOVERY, ())) for one in rounds)
    for rate in (None, GOODPUT):
        found[rate] = 1 - (1 - found[rate]) * seconds / (seconds + polling_s)
    if RECOVERY in found:
        found[RECOVERY] += POLLING_S / recovery_s
    return found
