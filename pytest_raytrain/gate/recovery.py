"""How a fit under faults is gated."""

from dataclasses import replace
from statistics import fmean

from pytest_raytrain.model.figures import counted_rounds, metric_value
from pytest_raytrain.model.measurement import GOODPUT, RECOVERY, Measurement
from pytest_raytrain.model.rules import Gate, Rules

# A recovery is one sample, and mostly the start of new processes, so the usual tolerance would fail
# it by chance.
TOLERANCE = 0.25
# A fit under faults is one round, so the usual number of rounds would take many minutes.
MIN_FITS, MAX_FITS = 1, 3
# Ray looks for dead workers, free resources and finished tasks every second or two. Without this
# allowance, a fault would fail its test for the moment at which it came.
POLLING_S = 2.0
# An equal split can leave other rows over after a restart, which would make the fit `changed`.
ROW_SLACK = 0.01


def tolerances(
    before: Measurement | None, now: Measurement, rules: Rules
) -> dict[str | None, float]:
    """Returns each figure's tolerance, with Ray's polling. Goodput and recovery always have one."""
    always = [GOODPUT, RECOVERY] if RECOVERY in now.metrics else [GOODPUT]
    allowed = replace(rules, metrics={**dict.fromkeys(always, Gate()), **rules.metrics}).tolerances
    if before is None or not (recovery_s := metric_value(before, RECOVERY)):
        return allowed
    rounds = counted_rounds(before)
    seconds = fmean(round_.seconds for round_ in rounds)
    polling_s = POLLING_S * fmean(len(round_.samples.get(RECOVERY, ())) for round_ in rounds)
    for rate in (None, GOODPUT):
        allowed[rate] = 1 - (1 - allowed[rate]) * seconds / (seconds + polling_s)
    if RECOVERY in allowed:
        allowed[RECOVERY] += POLLING_S / recovery_s
    return allowed
