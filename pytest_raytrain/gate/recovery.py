"""How a fit under faults is gated. Pure."""

from dataclasses import replace
from statistics import fmean

from pytest_raytrain.gate.compare import counted_rounds, metric_value
from pytest_raytrain.gate.model import Measurement
from pytest_raytrain.gate.rules import Gate, Rules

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
_ROW_SLACK = 0.01


def rules_for(rules: Rules, before: Measurement | None, *, faults: bool) -> Rules:
    """Gates recovery time and goodput, and adds Ray's polling to each fault's allowance."""
    gates = {GOODPUT: Gate(), **({RECOVERY: Gate()} if faults else {}), **rules.metrics}
    rules = replace(rules, metrics=gates, row_slack=_ROW_SLACK)
    if before is None or not (recovery_s := metric_value(before, RECOVERY)):
        return rules
    rounds = counted_rounds(before)
    seconds = fmean(one.seconds for one in rounds)
    polling_s = POLLING_S * fmean(len(one.samples.get(RECOVERY, ())) for one in rounds)

    def for_rate(name: str | None) -> float:
        return 1 - (1 - rules.tolerance_of(name)) * seconds / (seconds + polling_s)

    wider = {GOODPUT: replace(gates[GOODPUT], tolerance=for_rate(GOODPUT))}
    if RECOVERY in gates:
        tolerance = rules.tolerance_of(RECOVERY) + POLLING_S / recovery_s
        wider[RECOVERY] = replace(gates[RECOVERY], tolerance=tolerance)
    # The others keep the tolerance that they had from the test.
    fixed = {
        name: replace(gate, tolerance=rules.tolerance_of(name)) for name, gate in gates.items()
    }
    return replace(rules, tolerance=for_rate(None), metrics=fixed | wider)
