"""Making a result's measurement the test's baseline."""

from collections.abc import Sequence

from pytest_raytrain.gate.comparison import detectable_drop
from pytest_raytrain.model.measurement import Measurement
from pytest_raytrain.model.result import Result
from pytest_raytrain.report.verdict import about_a_save, with_remarks
from pytest_raytrain.results.baselines import Baselines, for_any_machine


def save_result(
    result: Result, baselines: Baselines, before: Measurement | None, remarks: Sequence[str] = ()
) -> Result:
    """Saves it if its rules ask for that and the gate has passed it, and returns it with a note."""
    rules, now = result.conditions.rules, result.observed.measurement
    if not (rules and rules.saving and now and result.decision.verdict) or result.ending.failure:
        return result
    if now.untimed:
        baselines.save(for_any_machine(result.key), now)
        note = None if now.counts else "none of its work can be counted"
        return result.ended(saved="saved", note=with_remarks(note, remarks))
    extend = rules.purpose == "extend"
    drop, tolerance = detectable_drop(baselines.save(result.key, now, extend=extend), rules)
    return result.ended(
        saved="extended" if extend and before else "saved",
        detectable_drop=drop,
        note=with_remarks(about_a_save(now, drop, tolerance, before), remarks),
    )
